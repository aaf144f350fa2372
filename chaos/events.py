"""The workload. An event is a number, from which its source, entity and bytes all follow."""

import time

from harness import webhooks

COOLED, PLAIN = "github", "linear"
SOURCES = (COOLED, PLAIN)
COOLDOWN = "2s"

# This many entities take turns, so that each lives for some seconds and meets the faults.
ACTIVE = 512
PER_ENTITY = 40
# A lane sends its events one after another to one replica. It divides ACTIVE, so an entity keeps its lane.
LANES = 64

_STARTED_MS = int(time.time() * 1000)


def entity(event: int) -> int:
    """An entity's events are sent in the order of their numbers."""
    return event // (ACTIVE * PER_ENTITY) * ACTIVE + event % ACTIVE


def previous(event: int) -> int | None:
    """The same entity's event before this one."""
    return event - ACTIVE if event // ACTIVE % PER_ENTITY else None


def source(event: int) -> str:
    return SOURCES[event % LANES * len(SOURCES) // LANES]


def body(event: int) -> bytes:
    if source(event) == PLAIN:
        text = b'{"action":"update","type":"Issue","webhookTimestamp":%d,"data":{"id":"entity-%d"},"event":%d}'
        return text % (_STARTED_MS, entity(event), event)
    # Now and then another type, which must release the held event first.
    action = b"edited" if event % 13 else b"labeled"
    return b'{"action":"%s","repository":{"id":1},"issue":{"number":%d},"event":%d}' % (action, entity(event), event)


def webhook(event: int) -> webhooks.Webhook:
    if source(event) == PLAIN:
        return webhooks.linear(f"event-{event}", body(event))
    return webhooks.github(f"event-{event}", "issues", body(event))
