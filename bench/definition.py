"""CPU for each stored event: GitHub's handler in Rust and the same in TOML, taking turns."""

from bench.rig import HERE, Rig
from bench.serve import Entrant, contest, contest_table

HANDLERS = {"Rust": Entrant(), "TOML": Entrant(settings={"HOOK_CONFIG": str(HERE.resolve() / "github.toml")})}


def run(rig: Rig) -> None:
    table = contest_table("handler")
    for payload_set in rig.sets:
        contest(rig, table, payload_set, HANDLERS)
