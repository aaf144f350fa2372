"""HOOK_BIN takes over the topics, spool and `hook dev` snapshot of each archived release, and finishes its work."""

import json
import shutil
from pathlib import Path

from standardwebhooks import Webhook

from checks.installed import Install
from checks.upgrade import topics
from checks.upgrade.site import BULK, RELEASES, Service, Site, empty_site, event, post
from harness import admin
from harness.hook import Role
from harness.kafka import Reader, event_id
from harness.outcome import require, scratch, wait_for

Facts = dict[str, str]


def require_equal(what: str, found: object, wanted: object) -> None:
    require(found == wanted, f"{what}: {found}, not {wanted}")


def the_relay_carries_on(site: Site, serve: Role, facts: Facts) -> None:
    """The spooled, the unrelayed and the held event arrive, and no remembered id does."""
    for name in ("bulk-0", f"bulk-{BULK - 1}"):
        post(serve, event(name))
    serve.await_empty_spool(60)
    site.await_relayed(60)
    wanted = sorted(facts[name] for name in ("pending", "failed", "delivered", "held", "unrelayed", "spooled"))
    found: list[tuple[str, bytes]] = []
    with Reader(site.kafka, site.core) as core:

        def is_released() -> bool:
            found.extend((event_id(record), record.value() or b"") for record in core.to_end())
            return facts["held"] in dict(found)

        wait_for("the held event", is_released)
    require_equal("core", sorted(name for name, _ in found), wanted)
    for name in ("held", "spooled"):
        require(dict(found)[facts[name]].endswith(event(name).body + b"}"), f"the {name} event's body has changed")


def deliveries_carry_on(site: Site, api: Role, facts: Facts) -> None:
    """With the stored endpoint's sealed secret, and the attempts that were made counted."""
    endpoints = {endpoint["name"]: endpoint for endpoint in admin.Api(api.port).get("endpoints")}
    require_equal("the endpoints", sorted(endpoints), ["file", "later", "refuses"])
    require(endpoints["later"]["pause"]["paused"], "the pause was forgotten")
    Service.accepted.clear()
    site.command("endpoints", "change", "later", "--url", f"{site.service}/200", "-H", "X-Team: billing", through=api)
    site.command("endpoints", "resume", "later", through=api)
    wait_for("the pending deliveries", lambda: len(Service.accepted) >= 2)
    sent = sorted(Webhook(facts["secret"]).verify(taken.body, taken.headers)["id"] for taken in Service.accepted)
    require_equal("the delivery and its replay", sent, [facts["pending"]] * 2)

    def attempts() -> list[tuple[int, int]]:
        changes = admin.Api(api.port).get(f"events/{facts['pending']}")["deliveries"]
        made = [change["attempt"] for change in changes if not change["replay"]]
        return [(attempt["number"], attempt["http_status"]) for attempt in made if attempt]

    wait_for("the second attempt's record", lambda: len(attempts()) >= 2)
    require_equal("the attempts", attempts(), [(1, 503), (2, 200)])


def the_history_is_whole(site: Site, api: Role, facts: Facts) -> None:
    for name, status in (("delivered", "delivered"), ("coalesced", "coalesced"), ("failed", "failed")):
        require_equal(name, admin.Api(api.port).get(f"events/{facts[name]}")["event"]["status"], status)
    rejections = sorted(item["status"] for item in admin.Api(api.port).get("rejections")["items"])
    require_equal("the rejections", rejections, [400, 401])
    kinds = sorted(letter["kind"] for letter in site.command("dlq"))
    require_equal("the dead letters", kinds, ["failed_delivery", "not_an_envelope", "unusable_request"])
    replays = sorted(replay["id"] for replay in site.command("replay", "--list"))
    require_equal("the replays", replays, sorted([facts["replay"], facts["cancelled"]]))


def dev_carries_on(hook: Install, snapshot: Path, facts: Facts) -> None:
    (hook.home / ".hook/dev").mkdir(parents=True)
    shutil.copy(snapshot, hook.home / ".hook/dev")
    with hook.dev() as dev:
        dev.wait_for("hook dev", lambda: "#token=" in dev.log.read_text())
        dev.wait_for("the saved event", lambda: facts["in dev"] in hook.run("tail", "--no-follow"))


def take_over(release: Path, directory: Path) -> None:
    archive = directory / "archive"
    shutil.unpack_archive(release, archive, filter="data")
    facts = json.loads((archive / "facts.json").read_text())
    with empty_site(directory) as site:
        topics.restore(site.kafka, json.loads((archive / "topics.json").read_text()))
        shutil.copytree(archive / "spool", site.directory / "serve/spool")
        with site.role("serve") as serve, site.role("relay"), site.role("deliver"), site.role("admin") as api:
            the_relay_carries_on(site, serve, facts)
            api.wait_for("the index", lambda: not admin.Api(api.port).get("status")["index"]["catching_up"])
            deliveries_carry_on(site, api, facts)
            the_history_is_whole(site, api, facts)
    dev_carries_on(Install(directory), archive / "snapshot", facts)


def main() -> None:
    releases = sorted(RELEASES.glob("*.tar.xz"))
    require(bool(releases), f"{RELEASES} holds no archive")
    for release in releases:
        with scratch("upgrade") as directory:
            take_over(release, directory)
        print(f"all that {release.name} holds was read, and its unfinished work was finished")


if __name__ == "__main__":
    main()
