"""The rate of serve with Kafka down against its normal rate, and how fast the spool drains."""

from bench.rig import Rig, medians, settle
from bench.table import Table
from harness.kafka import Reader, event_id
from harness.outcome import require


def measure(rig: Rig, payload_set: str) -> tuple[float, ...]:
    # The default limit can fill within seconds at this rate.
    with rig.deployment(HOOK_SERVE__SPOOL_MAX="16GiB") as hook, hook.role("serve") as serve:
        warm_up = rig.warm_up(serve.port, payload_set)
        normal = rig.load(serve.port, payload_set)
        settle(hook, warm_up.replies + normal.replies)

        # The load starts at once, so the time that serve takes to notice counts against it.
        rig.cluster.kill()
        down = rig.load(serve.port, payload_set)
        rig.cluster.start()
        drain = serve.await_empty_spool(600)

        replies = warm_up.replies + normal.replies + down.replies
        with Reader(rig.kafka, hook.topic("github")) as reader:
            events = len({event_id(record) for record in reader.to_end()})
        require(events >= replies, f"{replies} replies, but only {events} distinct events in Kafka")
        ratio = down.per_second / normal.per_second
        return normal.per_second, down.per_second, ratio, down.p99_ms, down.replies, drain, serve.peak_mib()


def run(rig: Rig) -> None:
    table = Table("payloads", "events/s", "with Kafka down", "ratio", "p99 ms down", "spooled", "drain s", "peak MiB")
    for payload_set in rig.sets:
        table.row(payload_set, *medians(measure(rig, payload_set) for _ in range(rig.rounds)))
