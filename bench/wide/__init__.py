"""Each API route, command, console page, start and stop, on a usual deployment and one ten times its size."""

import os
from contextlib import ExitStack

from bench.rig import Rig
from bench.wide import api, commands, console, roles
from bench.wide.site import Site
from bench.wide.stopwatch import Stopwatch, compare
from harness.endpoints import Receiver
from harness.outcome import require

PARTS = {"api": api, "commands": commands, "console": console, "roles": roles}
USUAL_EVENTS = 20_000
FEWEST_EVENTS = 1_000


def run(rig: Rig) -> None:
    """WIDE_PARTS chooses parts, with commas between them, and WIDE_EVENTS the size of the usual deployment."""
    names = os.environ.get("WIDE_PARTS", ",".join(PARTS)).split(",")
    require(set(names) <= set(PARTS), f"WIDE_PARTS may name only {', '.join(PARTS)}")
    events = os.environ.get("WIDE_EVENTS", str(USUAL_EVENTS))
    require(events.isdecimal() and int(events) >= FEWEST_EVENTS, f"WIDE_EVENTS must be {FEWEST_EVENTS} or more")
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver(rig.directory))
        sites = [Site(rig, stack, receiver, int(events), scale) for scale in (1, 10)]
        for site in sites:
            print(site.describe(), flush=True)
        for name in names:
            watches = Stopwatch(), Stopwatch()
            # The two take turns, so that whatever else the machine does slows both alike.
            for _ in range(rig.rounds):
                for site, watch in zip(sites, watches, strict=True):
                    PARTS[name].measure(site, watch)
            print()
            compare(name, *watches)
