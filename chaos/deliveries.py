"""What became of each event at each endpoint, and the promises about it."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from harness.endpoints import Receiver

ORDERED = "ordered"
ENDPOINTS = ("flaky", ORDERED)
ATTEMPT_CAP = 6

# (endpoint, event id)
Delivery = tuple[str, str]


def settings(receiver: Receiver) -> dict[str, str]:
    quick = {"timeout": "2s", "retry": "200ms,1s", "max_attempts": str(ATTEMPT_CAP), "breaker_cooldown": "500ms"}
    wide = quick | {"concurrency": "64"}
    return receiver.endpoint("flaky", "flaky", **wide) | receiver.endpoint(ORDERED, "flaky", ordered="true", **wide)


@dataclass
class Deliveries:
    # What the receiver answered 2xx, in order.
    accepted: list[Delivery] = field(default_factory=list)
    completed: Counter[Delivery] = field(default_factory=Counter)
    dead_lettered: Counter[Delivery] = field(default_factory=Counter)
    # The number of each delivery's last recorded attempt.
    attempts: dict[Delivery, int] = field(default_factory=dict)
    miscounts: list[str] = field(default_factory=list)

    def ended(self) -> int:
        return len(self.completed) + len(self.dead_lettered)

    def read_attempt(self, value: bytes) -> None:
        record = json.loads(value)
        delivery = record["endpoint"], record["event_id"]
        if record["status"] == "completed":
            self.completed[delivery] += 1
        if record["attempt"]:
            number, last = record["attempt"]["number"], self.attempts.get(delivery, 0)
            if number != last + 1 or number > ATTEMPT_CAP:
                self.miscounts.append(f"{delivery}: attempt {number} came after {last}")
            self.attempts[delivery] = number

    def unsettled(self, core: list[str]) -> Iterator[str]:
        accepted = set(self.accepted)
        for delivery in ((endpoint, event_id) for event_id in core for endpoint in ENDPOINTS):
            completed, failed = self.completed[delivery], self.dead_lettered[delivery]
            if completed + failed != 1:
                yield f"{delivery}: {completed} times completed, {failed} dead letters"
            elif completed and delivery not in accepted:
                yield f"{delivery} is recorded as completed, but the endpoint never took it"

    def overtaken(self, core: list[str], entities: dict[str, int]) -> Iterator[str]:
        """A crash may repeat events, so only each one's first arrival counts."""
        positions = {event_id: position for position, event_id in enumerate(core)}
        newest: dict[int, int] = {}
        for endpoint, event_id in dict.fromkeys(self.accepted):
            if endpoint == ORDERED and event_id in positions and event_id in entities:
                before = newest.get(entities[event_id], -1)
                # A dead letter has left its entity's queue, whatever becomes of a request still under way.
                if positions[event_id] < before and self.completed[endpoint, event_id]:
                    yield f"{event_id} arrived after {core[before]}"
                newest[entities[event_id]] = max(positions[event_id], before)
