"""Holds the ledger against what Kafka has. No I/O."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum

from chaos import events
from chaos.evidence import Evidence
from chaos.ledger import Ledger


class Promise(Enum):
    KEPT = "every id answered 2xx is in core or recorded as coalesced"
    ONCE = "no id is there twice"
    INTACT = "core holds only what was sent, byte for byte"
    COOLDOWN = "only a cooldown coalesces, and only within an entity"
    ORDER = "each entity's events are in order"
    LAST = "each entity's last event is in core"
    ACCOUNTED = "every stored record has one outcome, and none is a dead letter"
    ANSWERED = "a running serve answers every request with a 2xx"
    PROMPT = "a running serve answers within 3 s"
    DELIVERED = "every event of core ends once at every endpoint, completed or dead-lettered"
    COUNTED = "attempts are numbered without a gap or a reset, up to the cap"
    IN_TURN = "an ordered endpoint gets each entity's events in order"


Violation = tuple[Promise, str]


def check(ledger: Ledger, evidence: Evidence) -> dict[Promise, list[str]]:
    """The broken promises, each with its cases."""
    sent = {answered: event for event, answered in ledger.ids.items()}
    broken: dict[Promise, list[str]] = {}
    for rule in (_exactly_once, _contents, _cooldown, _order, _accounts, _replies, _deliveries):
        for promise, case in rule(ledger, evidence, sent):
            broken.setdefault(promise, []).append(case)
    return broken


def _name(ledger: Ledger, event: int) -> str:
    return f"event {event} ({ledger.ids[event]}, {events.source(event)}, entity {events.entity(event)})"


def _exactly_once(ledger: Ledger, evidence: Evidence, sent: dict[str, int]) -> Iterator[Violation]:
    in_core = Counter(answered for answered, _ in evidence.core)
    coalesced = Counter(answered for answered, _ in evidence.coalesced)
    for event, answered in ledger.ids.items():
        times = in_core[answered] + coalesced[answered]
        if sent[answered] != event:
            yield Promise.KEPT, f"{_name(ledger, event)} was given the id of event {sent[answered]}"
        elif times != 1:
            case = f"{_name(ledger, event)}: {in_core[answered]} in core, {coalesced[answered]} coalesced"
            yield Promise.ONCE if times else Promise.KEPT, case


def _contents(ledger: Ledger, evidence: Evidence, sent: dict[str, int]) -> Iterator[Violation]:
    for answered, data in evidence.core:
        if answered not in sent:
            yield Promise.INTACT, f"{answered} is in core, but no reply named it"
        elif data != events.body(sent[answered]):
            yield Promise.INTACT, f"{_name(ledger, sent[answered])} holds {data!r}"


def _cooldown(ledger: Ledger, evidence: Evidence, sent: dict[str, int]) -> Iterator[Violation]:
    for answered, replacement in evidence.coalesced:
        if answered not in sent or replacement not in sent:
            yield Promise.COOLDOWN, f"{answered} was replaced by {replacement}, and no reply named one of them"
        elif events.source(sent[answered]) != events.COOLED:
            yield Promise.COOLDOWN, f"{_name(ledger, sent[answered])} has no cooldown"
        elif events.entity(sent[answered]) != events.entity(sent[replacement]):
            yield Promise.COOLDOWN, f"{_name(ledger, sent[answered])} lost to {_name(ledger, sent[replacement])}"


def _order(ledger: Ledger, evidence: Evidence, sent: dict[str, int]) -> Iterator[Violation]:
    newest: dict[int, int] = {}
    for answered, _ in evidence.core:
        event = sent.get(answered)
        if event is None or event in ledger.crossed:
            continue
        before = newest.get(events.entity(event), event)
        if event < before:
            yield Promise.ORDER, f"{_name(ledger, event)} came after event {before}"
        newest[events.entity(event)] = max(event, before)

    for entity, last in {events.entity(event): event for event in sorted(ledger.ids)}.items():
        if newest.get(entity) != last:
            yield Promise.LAST, _name(ledger, last)


def _accounts(_ledger: Ledger, evidence: Evidence, _sent: dict[str, int]) -> Iterator[Violation]:
    if evidence.accounted() != evidence.stored:
        yield Promise.ACCOUNTED, f"{evidence.stored} records were stored, and {evidence.accounted()} have an outcome"
    if evidence.dead_letters:
        yield Promise.ACCOUNTED, f"{evidence.dead_letters} dead letters"


def _replies(ledger: Ledger, _evidence: Evidence, _sent: dict[str, int]) -> Iterator[Violation]:
    yield from ((Promise.ANSWERED, case) for case in ledger.bad_replies)
    yield from ((Promise.PROMPT, case) for case in ledger.slow_replies)


def _deliveries(_ledger: Ledger, evidence: Evidence, sent: dict[str, int]) -> Iterator[Violation]:
    core, deliveries = list(dict(evidence.core)), evidence.deliveries
    entities = {answered: events.entity(event) for answered, event in sent.items()}
    yield from ((Promise.DELIVERED, case) for case in deliveries.unsettled(core))
    yield from ((Promise.COUNTED, case) for case in deliveries.miscounts)
    yield from ((Promise.IN_TURN, case) for case in deliveries.overtaken(core, entities))
