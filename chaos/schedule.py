"""Which fault strikes what and when, from a seed. Faults on one target take turns; others overlap."""

import random
from typing import NamedTuple

from chaos.faults import KAFKA, Kind
from chaos.system import REPLICAS, System

# Roughly what a target needs to come back. Only for spacing: a fault waits for the one before it.
RECOVERY = {KAFKA: 18.0, "serve": 1.0, "relay": 3.0, "deliver": 3.0}
QUIET_START = 3.0


class Fault(NamedTuple):
    at: float
    kind: Kind
    seconds: float


# Each target's faults, in order.
Schedule = dict[str, list[Fault]]


def plan(kinds: list[Kind], count: int, duration: float, seed: int) -> Schedule:
    """Deal every kind once, and the rest by their shares."""
    chance = random.Random(seed)
    deck = kinds[:count]
    while len(deck) < count:
        deck.append(min(kinds, key=lambda kind: (deck.count(kind) + 0.5) / kind.share))
    chance.shuffle(deck)

    hands: dict[str, list[Kind]] = {}
    for kind in deck:
        hands.setdefault(chance.choice(REPLICAS.get(kind.strikes, (KAFKA,))), []).append(kind)
    return {target: _spread(hand, duration, chance) for target, hand in hands.items()}


def _spread(hand: list[Kind], duration: float, chance: random.Random) -> list[Fault]:
    lengths = [chance.uniform(*kind.seconds) for kind in hand]
    slack = max(duration - QUIET_START - sum(lengths) - sum(RECOVERY[kind.strikes] for kind in hand), 0)
    idle = sorted(chance.uniform(0, slack) for _ in hand)
    faults, busy = [], QUIET_START
    for kind, seconds, idle_so_far in zip(hand, lengths, idle, strict=True):
        faults.append(Fault(busy + idle_so_far, kind, seconds))
        busy += seconds + RECOVERY[kind.strikes]
    return faults


def follow(system: System, target: str, faults: list[Fault]) -> None:
    for fault in faults:
        # Even when running late, a target gets a moment of life between two faults.
        system.pause(max(fault.at - system.elapsed(), 1))
        system.say(f"{target}: {fault.kind.name}, for {fault.seconds:.1f} s")
        fault.kind.inject(system, target, fault.seconds)
