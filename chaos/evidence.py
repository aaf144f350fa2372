"""What Kafka holds when the run is over."""

import json
import time
from dataclasses import dataclass, field

from chaos.deliveries import ENDPOINTS, Deliveries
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
    # Apart from those of deliveries.
    dead_letters: int = 0
    deliveries: Deliveries = field(default_factory=Deliveries)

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
        Reader(hook.kafka, hook.topic("sys.attempts")) as attempts,
    ):

        def read() -> None:
            for record in core.to_end():
                evidence.core.append((event_id(record), (record.value() or b"").partition(b'"data":')[2][:-1]))
            for record in outcomes.to_end():
                outcome = json.loads(record.value() or b"")
                if outcome["outcome"] == "coalesced":
                    evidence.coalesced.append((outcome["id"], outcome["replaced_by"]))
                evidence.duplicates += outcome["outcome"] == "duplicate"
            for record in dlq.to_end():
                letter = json.loads(dict(record.headers() or [])["hook_dead_letter"] or b"")
                if letter["kind"] == "failed_delivery":
                    evidence.deliveries.dead_lettered[letter["endpoint"], letter["event_id"]] += 1
                else:
                    evidence.dead_letters += 1
            for record in attempts.to_end():
                evidence.deliveries.read_attempt(record.value() or b"")

        # Held events are still to come. If they never do, the checker names them.
        read()
        deadline = time.monotonic() + HELD_TIMEOUT
        while evidence.accounted() < evidence.stored and time.monotonic() < deadline:
            system.pause(0.2)
            read()
        for relay in system.all("relay"):
            relay.process.terminate()
        read()

        system.say("everything is relayed")

        # Deliveries are waited for as long as they go on ending.
        ended, deadline = 0, time.monotonic() + HELD_TIMEOUT
        while ended < len(ENDPOINTS) * len(dict(evidence.core)) and time.monotonic() < deadline:
            system.pause(1)
            read()
            if evidence.deliveries.ended() > ended:
                ended, deadline = evidence.deliveries.ended(), time.monotonic() + HELD_TIMEOUT
        for deliver in system.all("deliver"):
            deliver.process.terminate()
        read()
    evidence.deliveries.accepted = [(taken.endpoint, taken.event_id) for taken in system.receiver.take()]
    return evidence
