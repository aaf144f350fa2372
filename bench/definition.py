"""CPU for each stored event: GitHub's handler in Rust and the same in TOML, taking turns."""

from bench import serve
from bench.rig import HERE, Rig, medians
from bench.table import Table

HANDLERS: dict[str, dict[str, str]] = {"Rust": {}, "TOML": {"HOOK_CONFIG": str(HERE.resolve() / "github.toml")}}


def run(rig: Rig) -> None:
    table = Table("payloads", "handler", "CPU µs/event", "CPU ratio", "events/s")
    for payload_set in rig.sets:
        # Discarded: a cold broker would count against whichever goes first.
        serve.measure(rig, None, payload_set)
        rounds = [
            {name: serve.measure(rig, None, payload_set, **settings) for name, settings in HANDLERS.items()}
            for _ in range(rig.rounds)
        ]
        figures = {name: medians(turns[name] for turns in rounds) for name in HANDLERS}
        for name, (cpu, per_second, *_) in figures.items():
            table.row(payload_set, name, cpu, cpu / figures["Rust"][0], per_second)
