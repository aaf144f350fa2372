"""How a run waits, fails and cleans up."""

import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class Failure(Exception):
    """A check did not hold, or the run cannot go on."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def wait_for(what: str, condition: Callable[[], bool], timeout: float = 60, interval: float = 0.05) -> float:
    """Poll until the condition holds, and return the seconds that it took."""
    start = time.monotonic()
    while not condition():
        require(time.monotonic() - start < timeout, f"waited {timeout:.0f} s for {what}")
        time.sleep(interval)
    return time.monotonic() - start


@contextmanager
def scratch(name: str) -> Iterator[Path]:
    """The directory of a whole run. A failure keeps it and ends the program; SIGTERM unwinds like Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix=f"hook-{name}-"))
    try:
        yield directory
    except Failure as failure:
        sys.exit(f"FAILED: {failure}\nLogs and data are in {directory}")
    except KeyboardInterrupt:
        shutil.rmtree(directory)
        sys.exit(130)
    shutil.rmtree(directory)
