"""Every command that is no role."""

import json
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.wide import roles
from bench.wide.site import Site, fresh
from bench.wide.stopwatch import FLAT, LINEAR, Growth, Stopwatch
from harness.hook import binary
from harness.outcome import require

# The two ways of a command that works with an admin or without.
DIRECT, REMOTE = " --direct", " --admin-url {admin}"


class Shell:
    def __init__(self, site: Site, watch: Stopwatch) -> None:
        self.site, self.watch = site, watch
        self.timed: list[str] = []

    def words(self, line: str, **values: object) -> list[str]:
        self.timed.append(line)
        return [word.format(admin=self.site.admin_url, **values) for word in line.split()]

    def __call__(self, growth: Growth, line: str, **values: object) -> str:
        with self.watch.time(f"hook {line}", growth):
            return self.site.run(*self.words(line, **values))

    def json(self, growth: Growth, line: str, **values: object) -> Any:
        with self.watch.time(f"hook {line}", growth):
            printed = self.site.run(*self.words(line, **values), "--json")
        return json.loads(printed)


def set_up(hook: Shell) -> None:
    site, expect = hook.site, hook.watch.expect
    with tempfile.TemporaryDirectory(dir=site.hook.directory) as empty:
        with hook.watch.time("hook init", FLAT):
            subprocess.run([binary(), *hook.words("init")], cwd=empty, check=True, capture_output=True)
        expect({file.name for file in Path(empty).iterdir()} >= {"hook.toml", ".env"}, True)
    expect("Usage:" in hook(FLAT, "help"), True)
    expect("replay" in hook(FLAT, "completions bash"), True)
    expect(site.sources[-1] in hook(LINEAR, "sources"), True)
    expect("HMAC_SECRET_GITHUB" in hook(FLAT, "sources github"), True)
    expect({topic["status"] for topic in hook.json(LINEAR, "topics")}, {"exists"})
    expect(site.hook.topic(site.sources[-1]) in hook(LINEAR, "check"), True)
    expect("ready" in hook(FLAT, "health"), True)

    body, request = site.hook.directory / "large.json", site.hook.directory / "large.http"
    body.write_bytes(site.large.body)
    request.write_bytes(site.large.on_the_wire())
    expect(site.large_id in hook(LINEAR, "verify github {large}", large=request), True)
    expect(json.loads(hook(FLAT, "send github --event unwanted"))["status"], "accepted")
    expect(json.loads(hook(LINEAR, "send github --event unwanted --file {large}", large=body))["status"], "accepted")


def look(hook: Shell) -> None:
    site, expect = hook.site, hook.watch.expect
    expect(hook.json(FLAT, "status")["overview"]["failed"], site.counts["failing"])
    expect(len(hook.json(FLAT, "events")), 50)
    expect(site.event_id in hook(FLAT, "events {id}", id=site.provider_id), True)
    expect(hook.json(FLAT, "events --status coalesced"), [])
    expect(hook.json(FLAT, "events show {id}", id=site.provider_id)["event"]["id"], site.event_id)
    expect(site.large.body.decode() in hook(LINEAR, "events show --raw {large}", large=site.large_id), True)
    expect("rare.opened" in hook(LINEAR, "events catalog"), True)
    expect({each["source"] for each in hook.json(LINEAR, "rejections")}, {*site.sources, "mended"})


def tail(hook: Shell) -> None:
    site, expect = hook.site, hook.watch.expect
    for way in DIRECT, REMOTE:
        expect(len(hook(FLAT, "tail --no-follow" + way).splitlines()), 10)
        expect(hook(FLAT, "tail --no-follow --source github -n 1" + way).split()[2], "github")
        expect(hook(LINEAR, "tail --no-follow --from-beginning" + way).count(".opened\n") >= site.events, True)
    for line in "tail -n 0" + DIRECT, "tail -n 0" + REMOTE, "tail --forward {url}":
        command, pipe = [binary(), *hook.words(line, url=site.url("forwarded"))], subprocess.PIPE
        with (
            hook.watch.time(f"hook {line}, to a new event", FLAT),
            subprocess.Popen(
                command, env=site.command_env(), cwd=site.hook.directory, stdout=pipe, stderr=pipe
            ) as tail,
        ):
            assert tail.stdout and tail.stderr
            deadline = threading.Timer(60, tail.kill)
            deadline.start()
            try:
                expect(any(b"following" in said for said in tail.stderr), True)
                event_id = site.post(fresh(1)[0])
                expect(any(event_id in shown.decode() for shown in tail.stdout), True)
            finally:
                deadline.cancel()
                tail.kill()


def manage_endpoints(hook: Shell) -> None:
    site, expect = hook.site, hook.watch.expect
    expect(hook.json(FLAT, "endpoints show failing")["failed"], site.counts["failing"])
    secret = hook.json(FLAT, "endpoints create trial --url {url}", url=site.url("trial"))["secret"]
    expect(hook.json(FLAT, "endpoints change trial --set ordered=true")["options"]["ordered"], True)
    expect(hook.json(FLAT, "endpoints pause trial")["paused"], True)
    expect(hook.json(FLAT, "endpoints resume trial")["paused"], False)
    expect(hook.json(FLAT, "endpoints rotate trial")["secret"] == secret, False)
    expect(hook.json(FLAT, "endpoints test trial")["outcome"], "success")
    hook(FLAT, "endpoints delete trial")
    expect({each["name"] for each in hook.json(LINEAR, "endpoints list")}, set(site.endpoints))


def dead_letters(hook: Shell) -> None:
    site, expect = hook.site, hook.watch.expect
    for way in DIRECT, REMOTE:
        expect(len(hook.json(FLAT, "dlq list -n 20" + way)), 20)
        expect(json.loads(hook(FLAT, "dlq show --raw {id}" + way, id=site.letter_id))["type"], "mended")
        expect([len(each["events"]) for each in hook.json(FLAT, "dlq ingest {id}" + way, id=site.letter_id)], [1])
        expect([len(each["events"]) for each in hook.json(LINEAR, "dlq ingest" + way)], [1] * site.unusable)


def replay(hook: Shell) -> None:
    site, expect = hook.site, hook.watch.expect
    # With no index to ask, one event is found only by reading them all.
    for way, finding in (DIRECT, LINEAR), (REMOTE, FLAT):
        failed = hook.json(LINEAR, "replay --status failed --dry-run" + way)
        expect(len(failed), site.counts["failing"])
        one = hook.json(finding, "replay --id {id} --endpoint rare --wait" + way, id=site.event_id)
        expect(one["progress"]["completed"], 1)
        site.receiver.take()
        hook(LINEAR, "replay --endpoint bulk --wait" + way)
        expect(len({each.event_id for each in site.receiver.take() if each.endpoint == "bulk"}), site.counts["bulk"])

        held = json.loads(site.run("replay", "--json", "--id", site.held_id, "--endpoint", "held"))["replay"]["id"]
        site.await_replay(held, finished=False)
        expect(hook.json(FLAT, "replay --list" + way)[-1]["id"], held)
        expect(hook.json(FLAT, "replay --cancel {id}" + way, id=held)[0]["state"], "cancelled")


def offered(site: Site, *parents: str) -> Iterator[str]:
    """Each command and subcommand that the help lists."""
    listing = site.run(*parents, "--help").partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listing, re.MULTILINE):
        if name != "help":
            yield " ".join([*parents, name])
            yield from offered(site, *parents, name)


def measure(site: Site, watch: Stopwatch) -> None:
    hook = Shell(site, watch)
    for commands in set_up, look, tail, manage_endpoints, dead_letters, replay:
        commands(hook)
    timed = [f"{line} " for line in (*hook.timed, *roles.COMMANDS)]
    missing = [name for name in offered(site) if not any(line.startswith(f"{name} ") for line in timed)]
    require(not missing, f"these commands are not timed: {', '.join(missing)}")
