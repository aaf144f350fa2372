"""Has HOOK_BIN store something of every kind, with work left unfinished, and archives that in releases/.

Run it when a release changes a stored format: python -m checks.upgrade.record VERSION
"""

import json
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from confluent_kafka import Producer

from checks.installed import Install
from checks.upgrade import topics
from checks.upgrade.site import BULK, RELEASES, Site, empty_site, event, post
from harness import admin
from harness.hook import Role
from harness.kafka import client_settings
from harness.outcome import Failure, require, scratch, wait_for


def relay_and_expire_bulk(site: Site, serve: Role) -> None:
    """Only the dedup state remembers these."""
    for number in range(BULK):
        post(serve, event(f"bulk-{number}"))
        if number == BULK - 2:
            site.await_relayed(60)
    site.await_relayed(60)
    for topic in (site.topic("github"), site.core):
        for partition, end in site.kafka.ends(topic).items():
            topics.expire(site.kafka, topic, partition, end)


def await_status(api: Role, event_id: str, status: str) -> None:
    def reached() -> bool:
        return any(row["status"] == status for row in admin.Api(api.port).get("events", q=event_id)["items"])

    wait_for(f"{event_id} to be {status}", reached)


def leave_deliveries(site: Site, serve: Role, api: Role) -> dict[str, str]:
    def create(name: str, status: int, action: str, *options: str) -> str:
        aim = ["--url", f"{site.service}/{status}", "--events", f"github:issues.{action}"]
        return str(site.command("endpoints", "create", name, *aim, *options, through=api)["secret"])

    secret = create("later", 503, "opened", "--retry", "30s", "-H", "X-Team: billing")
    create("refuses", 422, "closed")
    create("gone", 200, "deleted")
    site.command("endpoints", "delete", "gone", through=api)
    pending, failed = post(serve, event("pending", "opened")), post(serve, event("failed", "closed"))
    await_status(api, failed, "failed")
    wait_for("a first attempt", lambda: admin.Api(api.port).get("endpoints/later")["latest"] is not None)
    site.command("endpoints", "pause", "later", through=api)
    replay, cancelled = (
        site.command("replay", "--id", pending, "--endpoint", "later")["replay"]["id"] for _ in range(2)
    )
    site.command("replay", "--cancel", cancelled)
    wait_for("the replay", lambda: admin.Api(api.port).get("endpoints/later")["health"]["pending"] == 2)
    return {"secret": secret, "pending": pending, "failed": failed, "replay": replay, "cancelled": cancelled}


def leave_refusals(site: Site, serve: Role, api: Role) -> None:
    unnamed = event("unusable")
    del unnamed.headers["X-GitHub-Event"]
    for refused in (unnamed, event("forged")._replace(body=b"{}")):
        with suppress(Failure):
            post(serve, refused)
    producer = Producer(client_settings(site.kafka.brokers))
    producer.produce(site.topic("github"), b"no envelope")
    producer.flush()
    wait_for("the reports", lambda: len(admin.Api(api.port).get("rejections")["items"]) == 2)


def leave_work(site: Site, archive: Path) -> dict[str, str]:
    site.create_topics()
    with site.role("serve") as serve, site.role("relay") as relay:
        serve.await_ready()
        relay_and_expire_bulk(site, serve)
        with site.role("deliver") as deliver, site.role("admin") as api:
            deliver.await_ready()
            api.await_ready()
            facts = leave_deliveries(site, serve, api)
            leave_refusals(site, serve, api)
            facts |= {name: post(serve, event(name, source="cooled")) for name in ("delivered", "coalesced", "held")}
            await_status(api, facts["delivered"], "delivered")
            await_status(api, facts["coalesced"], "coalesced")
            site.await_relayed(60)
            relay.terminate()
            deliver.terminate()
        facts["unrelayed"] = post(serve, event("unrelayed"))
        (archive / "topics.json").write_text(json.dumps(topics.dump(site.kafka, site.prefix), indent=1))
        site.cluster.kill()
        facts["spooled"] = post(serve, event("spooled"))
        serve.terminate()
    shutil.copytree(serve.data_dir / "spool", archive / "spool")
    return facts


def leave_snapshot(hook: Install, archive: Path) -> str:
    with hook.dev() as dev:
        dev.wait_for("hook dev", lambda: "#token=" in dev.log.read_text())
        [sent] = re.findall(r"evt_\w+", hook.run("send", "github"))
        dev.terminate()
    shutil.copy(hook.home / ".hook/dev/snapshot", archive)
    return str(sent)


def main() -> None:
    with scratch("record") as directory:
        require(len(sys.argv) == 2, "name the release, as in 0.1.0")
        require(not (RELEASES / f"{sys.argv[1]}.tar.xz").exists(), "a release's archive must never change")
        archive = directory / "archive"
        archive.mkdir()
        with empty_site(directory) as site:
            facts = leave_work(site, archive)
        facts["in dev"] = leave_snapshot(Install(directory), archive)
        (archive / "facts.json").write_text(json.dumps(facts, indent=1))
        print(shutil.make_archive(str(RELEASES / sys.argv[1]), "xztar", archive))


if __name__ == "__main__":
    main()
