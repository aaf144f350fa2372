"""Runs two replicas each of serve, relay and deliver on a three-broker Kafka, under steady load and with
flaky endpoints. Injects faults on a seeded schedule, and holds the ledger of replies against what Kafka
and the endpoints have at the end.

HOOK_BIN names the binary to test; without it, a release build is made.
"""

import argparse
import random

from chaos import faults, schedule
from chaos.checker import Promise, check
from chaos.evidence import Evidence
from chaos.ledger import Ledger
from chaos.run import Scenario, run
from harness.arguments import positive
from harness.hook import binary
from harness.outcome import require, scratch

FULL = {"events": 1_000_000, "faults": 100, "rate": 1400, "outage": 60}
SHORT = {"events": 50_000, "faults": 14, "rate": 700, "outage": 10}
SABOTAGED = {"events": 10_000, "rate": 700}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(1_000_000), help="decides the faults and the resends (random)")
    add("--events", type=positive, help="at least this many; the load lasts until the faults end (%(default)s)")
    add("--faults", type=positive, help="the first twelve are one of each kind (%(default)s)")
    add("--rate", type=positive, help="new events a second (%(default)s)")
    add("--outage", type=positive, help="seconds for which all brokers stay stopped (%(default)s)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--short", action="store_true", help="about two minutes, with every kind of fault")
    mode("--sabotage", action="store_true", help="break two promises on purpose; succeeds only if both are caught")
    parser.set_defaults(**FULL)
    chosen = parser.parse_args()
    parser.set_defaults(**SHORT if chosen.short else SABOTAGED if chosen.sabotage else FULL)
    return parser.parse_args()


def scenario(options: argparse.Namespace) -> Scenario:
    duration = options.events / options.rate
    if options.sabotage:
        # The lost spool loses events, and a relay that forgets at once repeats them.
        plan = schedule.plan([faults.SABOTAGE], 1, duration, options.seed)
        return Scenario(options.seed, options.events, options.rate, plan, 1, {"HOOK_RELAY__DEDUP_WINDOW": "1s"})
    plan = schedule.plan(faults.kinds(options.outage), options.faults, duration, options.seed)
    return Scenario(options.seed, options.events, options.rate, plan, 3, {})


def report(played: Scenario, ledger: Ledger, evidence: Evidence, broken: dict[Promise, list[str]]) -> None:
    print(
        f"\nseed: {played.seed}, faults: {sum(map(len, played.schedule.values()))}\n"
        f"{len(ledger.ids):,} events answered 2xx, {ledger.resent:,} resent, "
        f"{ledger.interrupted:,} requests cut off by a fault, slowest reply {ledger.slowest:.2f} s\n"
        f"{evidence.stored:,} records stored: {len(evidence.core):,} in core, "
        f"{len(evidence.coalesced):,} coalesced, {evidence.duplicates:,} duplicates\n"
        f"{len(evidence.deliveries.completed):,} deliveries completed, {len(evidence.deliveries.dead_lettered):,} "
        f"dead-lettered, in {sum(evidence.deliveries.attempts.values()):,} attempts\n"
    )
    for promise in Promise:
        cases = broken.get(promise, [])
        print(f"BROKEN  {promise.value} ({len(cases):,} cases)" if cases else f"held    {promise.value}")
        for case in cases[:3]:
            print(f"          {case}")


def main() -> None:
    options = parse_options()
    with scratch("chaos") as directory:
        print(f"Testing {binary()} with --seed {options.seed}", flush=True)
        played = scenario(options)
        ledger, evidence = run(played, directory)
        broken = check(ledger, evidence)
        report(played, ledger, evidence, broken)
        ledger.save(directory / "ledger.tsv")
        if options.sabotage:
            for promise in (Promise.KEPT, Promise.ONCE):
                require(promise in broken, f"the checker missed the sabotage of: {promise.value}")
            print("\nThe checker caught the sabotage.")
        else:
            require(not broken, f"a promise was broken, with --seed {options.seed}")
            require(evidence.duplicates > 0 and bool(evidence.coalesced), "the load tested no dedup, or no cooldown")
            require(
                len(evidence.deliveries.completed) > len(evidence.deliveries.dead_lettered) > 0,
                "the endpoints took too little, or refused nothing",
            )


if __name__ == "__main__":
    main()
