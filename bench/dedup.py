"""A relay with many ids in its window: its memory, and how fast one with an empty disk takes over."""

import json
import math
import shutil
import time

from bench.rig import Rig, require_relayed, settle
from bench.table import Table
from harness import payloads, webhooks
from harness.hook import Deployment, Role
from harness.kafka import Reader
from harness.outcome import require, wait_for

TIMEOUT = 3600
# Each small event is stored in its source topic and in core, and its id in the relay's state.
DISK_PER_ID = 2_500


def post_each_payload(hook: Deployment, name: str, serve: str) -> set[str]:
    """Post through a new serve, whose cache cannot answer in the relay's place."""
    with hook.role("serve", serve) as role, webhooks.Sender(role.port) as sender:
        ids = {sender.post(webhooks.github(f"{name}-{n}", *event)) for n, event in enumerate(payloads.small())}
        role.await_empty_spool(TIMEOUT)
        return ids


def fill(rig: Rig, hook: Deployment) -> tuple[int, float]:
    """How many events were stored, and the CPU seconds that serve took for them."""
    with hook.role("serve") as serve:
        load = rig.load(serve.port, "small", 1)
        replies = load.replies
        while replies < rig.ids:
            load = rig.load(serve.port, "small", min(10, math.ceil((rig.ids - replies) / load.per_second)))
            replies += load.replies
        serve.await_empty_spool(TIMEOUT)
        settle(hook, replies)
        return replies, serve.cpu_seconds()


def cpu_by_tenth(hook: Deployment, relay: Role, ids: int) -> tuple[float, float]:
    """The relay's microseconds for an event while it takes in the first tenth of the ids, and the last."""

    def at(relayed: int) -> tuple[int, float]:
        wait_for(f"{relayed} ids to be relayed", lambda: hook.relayed() >= relayed, TIMEOUT, interval=0.1)
        return hook.relayed(), relay.cpu_seconds()

    def between(first: int, last: int) -> float:
        (start, before), (end, after) = at(first), at(last)
        require(end > start, f"{ids:,} ids are too few to time a tenth of them")
        return (after - before) / (end - start) * 1e6

    return between(1, ids // 10), between(ids - ids // 10, ids)


def run(rig: Rig) -> None:
    needed = rig.ids * DISK_PER_ID
    require(shutil.disk_usage(rig.directory).free > needed, f"{rig.ids:,} ids need {needed / 1e9:.0f} GB under TMPDIR")
    with rig.deployment() as hook:
        oldest = post_each_payload(hook, "old", "first-serve")
        replies, serve_cpu = fill(rig, hook)
        ids = len(oldest) + replies

        start = time.monotonic()
        with hook.role("relay") as first:
            first_tenth, last_tenth = cpu_by_tenth(hook, first, ids)
            hook.await_relayed(TIMEOUT)
            cpu = first.cpu_seconds()
            relaying, relaying_peak = time.monotonic() - start, first.peak_mib()
            first.terminate()

        start = time.monotonic()
        with hook.role("relay", "new-relay") as second:
            second.await_ready(TIMEOUT)
            ready, restore = time.monotonic() - start, second.metric("hook_relay_restore_duration_seconds")
            post_each_payload(hook, "old", "second-serve")
            ids += len(post_each_payload(hook, "new", "third-serve"))
            hook.await_relayed(TIMEOUT)
            restored_peak = second.peak_mib()

        with Reader(rig.kafka, hook.topic("sys.outcomes")) as reader:
            outcomes = [json.loads(record.value() or b"") for record in reader.to_end()]
        missed = oldest - {outcome["id"] for outcome in outcomes if outcome["outcome"] == "duplicate"}
        require(not missed, f"the new relay let {len(missed)} of the {len(oldest)} oldest ids through again")
        require_relayed(hook, ids)

    table = Table("ids", "relay s", "peak MiB", "start to ready s", "of it restoring", "times faster", "new peak MiB")
    table.row(ids, relaying, relaying_peak, ready, restore, relaying / ready, restored_peak)
    print()
    table = Table("CPU µs/event", "ratio to serve", "in the first tenth", "in the last tenth", "last to first")
    table.row(cpu / ids * 1e6, cpu / serve_cpu, first_tenth, last_tenth, last_tenth / first_tenth)
