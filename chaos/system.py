"""The system under test: a cluster and hook's replicas, with a record of which are meant to be up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness.cluster import Cluster
from harness.endpoints import Receiver
from harness.hook import Deployment, Role

REPLICAS = {"serve": ("serve-1", "serve-2"), "relay": ("relay-1", "relay-2"), "deliver": ("deliver-1", "deliver-2")}


class Abandoned(Exception):
    """The run has failed elsewhere, or was interrupted."""


class Replica:
    def __init__(self, process: Role) -> None:
        self.process = process
        # Counts the starts, and is None while a fault has the replica down.
        self.life: int | None = 1
        self._in_fault = threading.Lock()

    @contextmanager
    def down(self) -> Iterator[Role]:
        """The block stops the process, which is then started again."""
        with self._in_fault:
            self.process.require_alive()
            life, self.life = self.life or 0, None
            yield self.process
            self.process.start()
            self.life = life + 1

    def require_alive(self) -> None:
        if self._in_fault.acquire(blocking=False):
            try:
                if self.life:
                    self.process.require_alive()
            finally:
                self._in_fault.release()


@dataclass
class System:
    cluster: Cluster
    hook: Deployment
    replicas: dict[str, Replica]
    receiver: Receiver
    started: float = field(default_factory=time.monotonic)
    abandoned: threading.Event = field(default_factory=threading.Event)

    def all(self, role: str) -> list[Replica]:
        return [self.replicas[name] for name in REPLICAS[role]]

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def pause(self, seconds: float) -> None:
        if self.abandoned.wait(max(seconds, 0)):
            raise Abandoned

    def say(self, text: str) -> None:
        print(f"{time.strftime('%T', time.gmtime())} {self.elapsed():6.1f} s  {text}\n", end="", flush=True)
