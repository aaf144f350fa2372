"""Each route, command, page and start, at a usual size (WIDE_EVENTS) and ten times that; WIDE_PARTS chooses."""

import os
from contextlib import ExitStack

from bench.rig import Rig
from bench.wide import api, commands, console, roles
from bench.wide.site import Site
from bench.wide.stopwatch import Stopwatch, compare
from harness.endpoints import Receiver
from harness.outcome import require

PARTS = {"api": api, "commands": commands, "console": console, "roles": roles}
USUAL_EVENTS = 10_000
FEWEST_EVENTS = 1_000


def run(rig: Rig) -> None:
    names = os.environ.get("WIDE_PARTS", ",".join(PARTS)).split(",")
    require(set(names) <= set(PARTS), f"WIDE_PARTS must be some of {','.join(PARTS)}")
    events = os.environ.get("WIDE_EVENTS", str(USUAL_EVENTS))
    require(events.isdecimal() and int(events) >= FEWEST_EVENTS, f"WIDE_EVENTS must be {FEWEST_EVENTS} or more")
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver(rig.directory))
        sites = []
        for scale in 1, 10:
            sites.append(Site(rig, stack, receiver, int(events), scale))
            print(sites[-1].describe(), flush=True)
        for name in names:
            watches = Stopwatch(), Stopwatch()
            # One round of the roles takes as long as several of the rest.
            for _ in range(1 if name == "roles" else rig.rounds):
                # The two take turns, so that whatever else the machine does slows both alike.
                for site, watch in zip(sites, watches, strict=True):
                    PARTS[name].measure(site, watch)
            print()
            compare(name, *watches)
