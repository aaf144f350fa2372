"""hook on a cluster with TLS, SASL and ACLs: what docs/kafka.md says works, and each failure names its cause."""

import os
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import webhooks
from harness.admin import TOKEN
from harness.endpoints import Receiver
from harness.hook import Deployment, Role, binary
from harness.kafka import Reader, event_id
from harness.outcome import require, scratch
from harness.paths import ROOT
from harness.secure import CLIENT, PASSWORD, Acl, SecureCluster

CA = "HOOK_KAFKA__PROPERTIES__SSL_CA_LOCATION"
PROTOCOL = "HOOK_KAFKA__PROPERTIES__SECURITY_PROTOCOL"
Variables = dict[str, str]


def documented(hook: Deployment) -> dict[str, list[Acl]]:
    """The ACLs of each role, from the manual's table."""
    acls: dict[str, list[Acl]] = {}
    manual = (ROOT / "docs/kafka.md").read_text()
    for role, resource, names, operations in re.findall(r"^\| `(\w+)` \| (\S+) \| (.+) \| (.+) \|$", manual, re.M):
        acls.setdefault(role, []).extend(
            Acl(resource, hook.topic(name.replace("<source>", "github")), operation)
            for name in re.findall(r"`webhooks\.(\S+)`", names)
            for operation in operations.split(", ")
        )
    return acls


def command(hook: Deployment, user: Variables, *arguments: str) -> tuple[int, str]:
    done = subprocess.run(
        [binary(), *arguments], env=hook.env | user, cwd=hook.directory, capture_output=True, text=True, timeout=90
    )
    require(PASSWORD not in done.stdout + done.stderr, f"hook {arguments[0]} printed the password")
    return done.returncode, done.stdout + done.stderr


def succeeds(hook: Deployment, user: Variables, *arguments: str) -> str:
    status, output = command(hook, user, *arguments)
    require(status == 0, f"hook {' '.join(arguments)} failed:\n{output}")
    return output


def check_names(hook: Deployment, user: Variables, role: str, cause: str) -> None:
    status, output = command(hook, user, "check", "--role", role)
    problems = [line for line in output.splitlines() if line.startswith("PROBLEM")]
    require(status == 1 and len(problems) == 1 and cause in problems[0], f"check did not name {cause!r}:\n{output}")
    print(problems[0])


def start(hook: Deployment, user: Variables, role: str) -> Role:
    return Role(role, hook.directory / role, hook.env | user)


def log_names(role: Role, cause: str, most: int = 1) -> None:
    role.wait_for(f"{role.log} to name {cause!r}", lambda: cause in role.log.read_text())
    log = role.log.read_text()
    require(len(re.findall(r" (ERROR|WARN) ", log)) <= most, f"more than {most} lines complain:\n{log}")
    require(PASSWORD not in log, f"{role.log} holds the password")


def post(serve: Role) -> str:
    with webhooks.Sender(serve.port) as sender:
        return sender.post(webhooks.github("delivery-1", "push", b"{}"))


def reaches(hook: Deployment, topic: str, event: str) -> None:
    with Reader(hook.kafka, hook.topic(topic)) as reader:
        require(event_id(reader.next()) == event, f"another event reached {topic}")


def works(cluster: SecureCluster, hook: Deployment, sign_in: Callable[[str], tuple[str, Variables]]) -> None:
    """Each role passes its check, and an event gets through, on the documented ACLs alone."""
    users = {}
    for role, acls in documented(hook).items():
        name, users[role] = sign_in(f"{hook.prefix}-{role}")
        cluster.grant(name, acls)
    succeeds(hook, users.pop("topics"), "topics")
    users["admin"] = users["admin"] | {"HOOK_ADMIN__TOKEN": TOKEN}
    for role, user in users.items():
        succeeds(hook, user, "check", "--role", role)
    with (
        Receiver(hook.directory) as receiver,
        start(hook, users["deliver"] | receiver.endpoint("app", "sound"), "deliver") as deliver,
        start(hook, users["serve"], "serve") as serve,
        start(hook, users["relay"], "relay") as relay,
    ):
        reaches(hook, "core", post(serve))
        deliver.wait_for("the delivery", lambda: receiver.count() == 1)
        deliver.wait_for("its record", lambda: deliver.metric("hook_deliver_deliveries_total") == 1)
        log_names(deliver, "deliver is working", most=0)
        # A second life reads the state of the first.
        relay.terminate()
        relay.start()
        relay.await_ready()
        log_names(serve, "receiving webhooks", most=0)
        log_names(relay, "relay is working", most=0)


def cannot_connect(user: Variables, cause: str, hook: Deployment) -> None:
    with start(hook, user, "serve") as serve, start(hook, user, "relay") as relay:
        # The check takes long enough for a flood to show.
        check_names(hook, user, "serve", cause)
        post(serve)
        log_names(serve, cause)
        log_names(relay, cause)


def lacks(cluster: SecureCluster, role: str, withheld: Acl, cause: str, hook: Deployment) -> None:
    """The role says which ACL it lacks, and its event goes on once that is granted."""
    withheld, cause = withheld._replace(name=hook.topic(withheld.name)), cause.format(hook.prefix)
    hook.create_topics()
    user = cluster.scram_user(hook.prefix)
    acls = documented(hook)[role]
    require(withheld in acls, f"{withheld} is not documented")
    # A topic stays in sight, as when the wrong operation was granted.
    visible = [withheld._replace(operation="Describe")] if withheld.resource == "topic" else []
    cluster.grant(hook.prefix, [*(acl for acl in acls if acl != withheld), *visible])
    check_names(hook, user, role, cause)
    users: dict[str, Variables] = {"serve": {}, "relay": {}, role: user}
    with start(hook, users["serve"], "serve") as serve, start(hook, users["relay"], "relay") as relay:
        event = post(serve)
        if role == "serve":
            log_names(serve, "no permission to write to the topic")
            serve.wait_for("the spool to keep it", lambda: serve.metric("hook_spool_refused_records") == 1)
            require(hook.stored() == 0, "an event was written without permission")
        else:
            relay.wait_for("a few attempts", lambda: cause in relay.log.read_text() and restarts(relay) >= 3)
            log_names(relay, cause)
        cluster.grant(hook.prefix, [withheld])
        reaches(hook, "core", event)


def restarts(relay: Role) -> float:
    return relay.metric("hook_relay_restarts_total")


def may_not_create(cluster: SecureCluster, hook: Deployment) -> None:
    user = cluster.scram_user(hook.prefix)
    check_names(hook, user, "serve", f"Write on the topic {hook.topic('github')}, Write on the topic")
    cluster.grant(hook.prefix, documented(hook)["serve"])
    succeeds(hook, {"HMAC_SECRET_GITHUB": ""}, "topics")
    cause = f"cannot create the topic {hook.topic('github')}: it does not exist"
    check_names(hook, user, "serve", cause)
    with start(hook, user, "serve") as serve:
        log_names(serve, cause)
        event = post(serve)
        serve.wait_for("the spool to keep it", lambda: serve.metric("hook_spool_refused_records") == 1)
        hook.create_topics()
        reaches(hook, "github", event)


def trusts_the_system(cluster: SecureCluster, hook: Deployment) -> None:
    """With no CA named, librdkafka loads the system's bundle, or else SSL_CERT_FILE."""
    user = cluster.scram_user(hook.prefix) | {CA: "", "SSL_CERT_FILE": str(cluster.ca)}
    cluster.grant(hook.prefix, documented(hook)["topics"])
    succeeds(hook, user, "topics")
    debug = {"HOOK_LOG_LEVEL": "librdkafka=debug", "HOOK_KAFKA__PROPERTIES__DEBUG": "security", "SSL_CERT_FILE": ""}
    _, output = command(hook, user | debug, "check")
    loaded = re.search(r"Loading CA certificate\(s\) from file (\S+)", output)
    require(bool(loaded and Path(loaded[1]).read_text().count("BEGIN CERT") > 20), "the system's CAs were not loaded")


def main() -> None:
    for name in [name for name in os.environ if name.startswith("KAFKA_SASL_")]:
        del os.environ[name]
    with scratch("secure") as directory, SecureCluster(directory) as cluster:
        scram, mutual = cluster.scram_user("stranger"), cluster.certificate_user()
        wrong_password = {"KAFKA_SASL_PASSWORD_FILE": "", "KAFKA_SASL_PASSWORD": PASSWORD + "?"}
        only_tls = {PROTOCOL: "SSL", CA: str(cluster.ca)}
        refusals = [
            (scram | wrong_password, "refused KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD"),
            (scram | {"HOOK_KAFKA__PROPERTIES__SASL_MECHANISM": ""}, "does not offer this SASL mechanism"),
            (scram | {CA: ""}, "unknown CA"),
            ({"KAFKA_BROKERS": cluster.sasl}, "if this port speaks TLS"),
            (only_tls, "if this port is plaintext"),
            (only_tls | {"KAFKA_BROKERS": cluster.sasl}, "if this port wants SASL"),
            (only_tls | {"KAFKA_BROKERS": cluster.mutual}, "wants a client certificate"),
        ]
        missing = [
            ("serve", Acl("topic", "github", "Write"), "lacks Write on the topic {}.github"),
            ("relay", Acl("topic", "github", "Read"), "lacks Read on the topic {}.github"),
            ("relay", Acl("topic", "core", "Write"), "lacks Write on the topic {}.core"),
            ("relay", Acl("group", "relay.*", "Read"), "lacks Read on the group {}.relay."),
            ("relay", Acl("transactional-id", "relay.*", "Write"), "lacks Write on the transactional ids {}.relay."),
        ]
        cases: list[Callable[[Deployment], None]] = [
            partial(works, cluster, sign_in=lambda name: (name, cluster.scram_user(name))),
            partial(works, cluster, sign_in=lambda _: (CLIENT, mutual)),
            partial(may_not_create, cluster),
            partial(trusts_the_system, cluster),
            *(partial(lacks, cluster, *case) for case in missing),
            *(partial(cannot_connect, *case) for case in refusals),
        ]
        # They mostly wait.
        with ThreadPoolExecutor(6) as pool:
            runs = [pool.submit(case, Deployment(cluster.kafka, directory)) for case in cases]
        failures = [str(failure) or repr(failure) for run in runs if (failure := run.exception())]
        require(not failures, "\n\n".join(failures))
        print(f"{len(cases)} cases hold")


if __name__ == "__main__":
    main()
