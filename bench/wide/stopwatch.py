"""Times named jobs, and sets how each grew beside how it had to."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

from bench.table import Table
from harness.outcome import require

# A job is marked once it takes this many times what its growth explains, and so many milliseconds more.
MARGIN, NOISE_MS = 2, 10


class Growth(Enum):
    """How many times the work a job is when its input is ten times the size."""

    FLAT = 1
    LINEAR = 10


FLAT, LINEAR = Growth.FLAT, Growth.LINEAR


class Stopwatch:
    def __init__(self) -> None:
        self.milliseconds: dict[tuple[str, Growth], list[float]] = defaultdict(list)
        self._latest = ""

    @contextmanager
    def time(self, job: str, growth: Growth) -> Iterator[None]:
        self._latest, began = job, time.perf_counter()
        yield
        self.milliseconds[job, growth].append((time.perf_counter() - began) * 1e3)

    def expect(self, found: object, wanted: object) -> None:
        """Check the answer of the job that was just timed."""
        require(found == wanted, f"{self._latest} gave {found!r:.300}, not {wanted!r:.300}")


def compare(heading: str, usual: Stopwatch, large: Stopwatch) -> None:
    width = max(len(job) for job, _ in usual.milliseconds)
    table = Table(heading.ljust(width), "usual ms", "tenfold ms", "ratio", "its job is", "grows faster")
    for job, growth in usual.milliseconds:
        before, after = (statistics.median(watch.milliseconds[job, growth]) for watch in (usual, large))
        is_faster = after > MARGIN * growth.value * before + NOISE_MS
        table.row(job, before, after, after / before, growth.name.lower(), "yes" if is_faster else "")
