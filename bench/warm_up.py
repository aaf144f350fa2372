"""A new broker spends a core on compiling itself, which would pass for hook's latency."""

import dataclasses

from bench import deliver
from bench.rig import Rig
from harness.endpoints import Receiver


def warm_broker(rig: Rig, seconds: int) -> None:
    """Give it the small writes, fetches and transactions that the sections will."""
    with Receiver(rig.directory) as receiver:
        deliver.paced(dataclasses.replace(rig, seconds=seconds), receiver, "small")
