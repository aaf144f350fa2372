"""What Kafka holds when the run is over."""

import json
import time
from dataclasses import dataclass, field

from chaos.system import System
from harness.kafka import Reader, event_id

DRAIN_TIMEOUT = 300
# Far longer than the cooldown and a rebalance together.
HELD_TIMEOUT = 45


@dataclass
class Evidence:
    # Records in the source topics, copies included.
    stored: int = 0
    # (id, data) in the order that a read_committed consumer saw them.
    core: list[tuple[str, bytes]] = field(default_factory=list)
    # (id, the id that replaced it)
    coalesced: list[tuple[str, str]] = field(default_factory=list)
    duplicates: int = 0
    dead_letters: int = 0

    def accounted(self) -> int:
        return len(self.core) + len(self.coalesced) + self.duplicates + self.dead_letters


def collect(system: System) -> Evidence:
    """Let the system finish its work, stop it, and read everything."""
    hook = system.hook
    for serve in system.all("serve"):
        serve.process.await_empty_spool(DRAIN_TIMEOUT)
        serve.process.terminate()
    hook.await_relayed(DRAIN_TIMEOUT)

    evidence = Evidence(stored=hook.stored())
    with (
        Reader(hook.kafka, hook.core) as core,
        Reader(hook.kafka, hook.topic("sys.outcomes")) as outcomes,
        Reader(hook.kafka, hook.topic("dlq")) as dlq,
    ):

        def read() -> None:
            for record in core.to_end():
                evidence.core.append((event_id(record), (record.value() or b"").partition(b'"data":')[2][:-1]))
            for record in outcomes.to_end():
                outcome = json.loads(record.value() or b"")
                if outcome["outcome"] == "coalesced":
                    evidence.coalesced.append((outcome["id"], outcome["replaced_by"]))
                evidence.duplicates += outcome["outcome"] == "duplicate"
            evidence.dead_letters += sum(1 for _ in dlq.to_end())

        # Held events are still to come. If they never do, the checker names them.
        read()
        deadline = time.monotonic() + HELD_TIMEOUT
        while evidence.accounted() < evidence.stored and time.monotonic() < deadline:
            system.pause(0.2)
            read()
        for relay in system.all("relay"):
            relay.process.terminate()
        read()
    return evidence
