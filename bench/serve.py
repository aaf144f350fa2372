"""CPU for each stored event: hook serve, the reference and the Go peer, taking turns."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bench import chart, yardsticks
from bench.rig import Rig, median_ratio, medians, settle
from bench.table import Table
from harness.hook import Deployment
from harness.process import Process


class Entrant(NamedTuple):
    yardstick: Path | None = None
    settings: Mapping[str, str] = {}


def take_turn(rig: Rig, hook: Deployment, gateway: Process, payload_set: str) -> tuple[float, float, float]:
    stored, cpu = hook.stored(), gateway.cpu_seconds()
    load = rig.load(gateway.port, payload_set, 1)
    settle(hook, stored + load.replies)
    # Divided by replies, so that a record written twice cannot flatter a gateway.
    return (gateway.cpu_seconds() - cpu) / load.replies * 1e6, load.per_second, load.p99_ms


def contest(rig: Rig, table: Table, payload_set: str, entrants: dict[str, Entrant]) -> dict[str, float]:
    """Adds a row for each entrant, with ratios to the first, and returns the CPU figures."""
    with ExitStack() as stack:
        running = {}
        for name, (yardstick, settings) in entrants.items():
            hook = stack.enter_context(rig.deployment(**settings))
            running[name] = hook, stack.enter_context(yardsticks.gateway(yardstick, hook))
            settle(hook, rig.warm_up(running[name][1].port, payload_set).replies)
        # Turns of one second, since a shared host changes its speed within a minute.
        turns = [
            {name: take_turn(rig, *pair, payload_set) for name, pair in running.items()}
            for _ in range(rig.rounds * rig.seconds)
        ]
        first, cpus = next(iter(entrants)), {}
        for name, (_, gateway) in running.items():
            cpus[name], per_second, p99 = medians(turn[name] for turn in turns)
            cpu_ratio, rate_ratio = (median_ratio((t[name][n], t[first][n]) for t in turns) for n in (0, 1))
            table.row(payload_set, name, cpus[name], cpu_ratio, per_second, rate_ratio, p99, gateway.peak_mib())
        return cpus


def contest_table(entrant: str) -> Table:
    return Table("payloads", entrant, "CPU µs/event", "CPU ratio", "events/s", "rate ratio", "p99 ms", "peak MiB")


def run(rig: Rig) -> None:
    entrants = {name: Entrant(binary) for name, binary in yardsticks.with_hook(rig.build_dir).items()}
    table = contest_table("gateway")
    bars = {payload_set: contest(rig, table, payload_set, entrants) for payload_set in rig.sets}
    if rig.chart:
        chart.draw(rig.chart, bars)
