"""Each rule of the checker fails on a history that breaks it. `--sabotage` shows the same on a real run."""

import json
import unittest

from chaos import events
from chaos.checker import Promise, check
from chaos.deliveries import ENDPOINTS, ORDERED
from chaos.evidence import Evidence
from chaos.ledger import Ledger

# Three events each of an entity with a cooldown, and of one without.
COOLED = [n * events.ACTIVE for n in range(3)]
PLAIN = [event + events.LANES - 1 for event in COOLED]


def record(event: int) -> tuple[str, bytes]:
    return f"evt_{event}", events.body(event)


class CheckerTest(unittest.TestCase):
    def setUp(self) -> None:
        self.ledger = Ledger(ids={event: f"evt_{event}" for event in COOLED + PLAIN})
        self.evidence = Evidence(stored=6, core=[record(event) for event in COOLED + PLAIN])

    def assert_broken(self, *promises: Promise) -> None:
        """Unless a test has said otherwise, all of core was delivered."""
        if not self.evidence.deliveries.accepted:
            self.deliver_core()
        self.assertEqual(set(check(self.ledger, self.evidence)), set(promises))

    def deliver_core(self) -> None:
        for delivery in ((endpoint, answered) for answered in dict(self.evidence.core) for endpoint in ENDPOINTS):
            self.evidence.deliveries.accepted.append(delivery)
            self.attempt(delivery, 1, "completed")

    def attempt(self, delivery: tuple[str, str], number: int, status: str) -> None:
        fields = {"endpoint": delivery[0], "event_id": delivery[1], "status": status, "attempt": {"number": number}}
        self.evidence.deliveries.read_attempt(json.dumps(fields).encode())

    def test_a_delivery_ends_once(self) -> None:
        self.deliver_core()
        deliveries, first = self.evidence.deliveries, self.evidence.deliveries.accepted[0]
        deliveries.dead_lettered[first] = 1
        self.assert_broken(Promise.DELIVERED)
        del deliveries.completed[first]
        self.assert_broken()
        del deliveries.dead_lettered[first]
        self.assert_broken(Promise.DELIVERED)

    def test_completed_but_never_received(self) -> None:
        self.deliver_core()
        self.evidence.deliveries.accepted.pop()
        self.assert_broken(Promise.DELIVERED)

    def test_a_count_that_was_reset(self) -> None:
        self.attempt((ORDERED, "evt_0"), 1, "pending")
        self.assert_broken(Promise.COUNTED)

    def test_an_event_that_overtook(self) -> None:
        self.deliver_core()
        self.evidence.deliveries.accepted.reverse()
        self.assert_broken(Promise.IN_TURN)

    def coalesce(self, event: int, into: int) -> None:
        self.evidence.core.remove(record(event))
        self.evidence.coalesced.append((f"evt_{event}", f"evt_{into}"))

    def test_a_sound_history_passes(self) -> None:
        self.coalesce(COOLED[1], into=COOLED[2])
        self.assert_broken()

    def test_a_lost_event(self) -> None:
        self.evidence.core.remove(record(PLAIN[1]))
        self.assert_broken(Promise.KEPT, Promise.ACCOUNTED)

    def test_two_events_merged_under_one_id(self) -> None:
        self.ledger.ids[PLAIN[0]] = self.ledger.ids[PLAIN[1]]
        self.evidence.core.remove(record(PLAIN[0]))
        self.evidence.duplicates += 1
        self.assert_broken(Promise.KEPT)

    def test_a_repeated_event(self) -> None:
        self.evidence.core.append(record(PLAIN[2]))
        self.evidence.stored += 1
        self.assert_broken(Promise.ONCE)

    def test_an_event_both_relayed_and_coalesced(self) -> None:
        self.evidence.coalesced.append((f"evt_{COOLED[1]}", f"evt_{COOLED[2]}"))
        self.assert_broken(Promise.ONCE, Promise.ACCOUNTED)

    def test_altered_bytes(self) -> None:
        self.evidence.core[0] = (f"evt_{COOLED[0]}", b"{}")
        self.assert_broken(Promise.INTACT)

    def test_an_invented_event(self) -> None:
        self.evidence.core.append(record(1))
        self.assert_broken(Promise.INTACT, Promise.ACCOUNTED)

    def test_coalescing_without_a_cooldown(self) -> None:
        self.coalesce(PLAIN[1], into=PLAIN[2])
        self.assert_broken(Promise.COOLDOWN)

    def test_coalescing_across_entities(self) -> None:
        self.coalesce(COOLED[1], into=PLAIN[2])
        self.assert_broken(Promise.COOLDOWN)

    def test_a_last_event_coalesced(self) -> None:
        self.coalesce(COOLED[2], into=COOLED[1])
        self.assert_broken(Promise.LAST)

    def test_order_binds_unless_a_copy_went_to_another_replica(self) -> None:
        self.evidence.core[:2] = reversed(self.evidence.core[:2])
        self.assert_broken(Promise.ORDER)
        self.ledger.crossed.add(COOLED[1])
        self.assert_broken()

    def test_a_dead_letter(self) -> None:
        self.evidence.dead_letters += 1
        self.evidence.stored += 1
        self.assert_broken(Promise.ACCOUNTED)

    def test_a_copy_answered_with_another_id(self) -> None:
        self.ledger.accepted(PLAIN[0], "evt_other")
        self.assert_broken(Promise.ANSWERED)

    def test_a_slow_reply(self) -> None:
        self.ledger.timed("a request", 2.9)
        self.assert_broken()
        self.ledger.timed("a request", 3.1)
        self.assert_broken(Promise.PROMPT)
