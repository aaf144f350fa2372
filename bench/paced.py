"""The time to a reply at a fixed 2,000 events a second, and for one lone request."""

from pathlib import Path

from bench import yardsticks
from bench.pacer import post_paced
from bench.rig import PACE, Rig, median_and_p99, medians, settle
from bench.table import Table

LONE_PER_SECOND = 50


def measure(rig: Rig, yardstick: Path | None, payload_set: str) -> tuple[float, ...]:
    with rig.deployment() as hook, yardsticks.gateway(yardstick, hook) as gateway:
        counts = {PACE: PACE * rig.seconds, LONE_PER_SECOND: rig.samples // 2}
        post_paced(gateway.port, rig.requests("warm", payload_set, PACE), PACE)
        paced, lone = (
            post_paced(gateway.port, rig.requests(f"at{rate}", payload_set, count), rate)[1]
            for rate, count in counts.items()
        )
        settle(hook, PACE + sum(counts.values()))
        return *median_and_p99(paced), median_and_p99(lone)[0]


def run(rig: Rig) -> None:
    gateways = yardsticks.with_hook(rig.build_dir)
    table = Table("payloads", "gateway", "median ms", "p99 ms", "lone request ms")
    for payload_set in rig.sets:
        rounds = [{name: measure(rig, path, payload_set) for name, path in gateways.items()} for _ in range(rig.rounds)]
        for name in gateways:
            table.row(payload_set, name, *medians(turns[name] for turns in rounds))
