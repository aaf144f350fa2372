"""CPU for each stored event: hook serve, the reference and the Go peer, taking turns."""

from pathlib import Path

from bench import chart, yardsticks
from bench.rig import Rig, medians, settle
from bench.table import Table


def measure(rig: Rig, yardstick: Path | None, payload_set: str, **settings: str) -> tuple[float, ...]:
    with rig.deployment(**settings) as hook, yardsticks.gateway(yardstick, hook) as gateway:
        before = settle(hook, rig.warm_up(gateway.port, payload_set).replies)
        cpu = gateway.cpu_seconds()
        load = rig.load(gateway.port, payload_set)
        settle(hook, before + load.replies)
        # Divided by replies, so that a record written twice cannot flatter a gateway.
        return (gateway.cpu_seconds() - cpu) / load.replies * 1e6, load.per_second, load.p99_ms, gateway.peak_mib()


def run(rig: Rig) -> None:
    gateways = yardsticks.with_hook(rig.build_dir)
    bars = {}
    table = Table("payloads", "gateway", "CPU µs/event", "CPU ratio", "events/s", "p99 ms", "peak MiB")
    for payload_set in rig.sets:
        # Discarded: a cold broker would count against whichever gateway goes first.
        measure(rig, gateways["reference"], payload_set)
        rounds = [
            {name: measure(rig, binary, payload_set) for name, binary in gateways.items()} for _ in range(rig.rounds)
        ]
        figures = {name: medians(turns[name] for turns in rounds) for name in gateways}
        for name, (cpu, *others) in figures.items():
            table.row(payload_set, name, cpu, cpu / figures["reference"][0], *others)
        bars[payload_set] = {name: cpu for name, (cpu, *_) in figures.items()}
    if rig.chart:
        chart.draw(rig.chart, bars)
