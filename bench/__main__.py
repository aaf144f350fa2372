"""Measures hook on a Kafka of its own, and checks that what it counts was stored. Needs Linux.

HOOK_BIN names the binary to measure; without it, a release build is made.
"""

import argparse
import os
from pathlib import Path

from bench import (
    admin,
    batch,
    dedup,
    definition,
    deliver,
    idle,
    isolation,
    latency,
    memory,
    outage,
    paced,
    providers,
    relay,
    replicated,
    serve,
    wide,
)
from bench.rig import Rig
from bench.warm_up import warm_broker
from harness import payloads
from harness.arguments import positive
from harness.cluster import Cluster
from harness.hook import binary
from harness.kafka import Kafka
from harness.outcome import scratch
from harness.paths import CACHE

SECTIONS = {
    "serve": serve,
    "replicated": replicated,
    "paced": paced,
    "memory": memory,
    "definition": definition,
    "batch": batch,
    "providers": providers,
    "relay": relay,
    "latency": latency,
    "dedup": dedup,
    "admin": admin,
    "deliver": deliver,
    "isolation": isolation,
    "idle": idle,
    "wide": wide,
    # Last, since it leaves a new broker.
    "outage": outage,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="\n".join(["sections:", *(f"  {name:10} {module.__doc__}" for name, module in SECTIONS.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="default: all")
    add("--only", choices=payloads.SETS, help="one payload set")
    add("--rounds", type=positive, default=3, help="runs behind each median (%(default)s)")
    add("--seconds", type=positive, default=5, help="length of each load (%(default)s)")
    add("--connections", type=positive, default=256, help="of wrk (%(default)s)")
    add("--samples", type=positive, default=200, help="lone events for latency, and searches for admin (%(default)s)")
    add("--ids", type=positive, default=10_000_000, help="in the window, for dedup (%(default)s)")
    add("--events", type=positive, default=5_000_000, help="in the large index, for admin (%(default)s)")
    add("--pending", type=positive, default=1_000_000, help="at the hanging endpoint, for isolation (%(default)s)")
    add("--warm-up", type=positive, default=120, help="seconds of load for the new broker (%(default)s)")
    add("--chart", type=Path, metavar="SVG", help="where serve draws its figures")
    add("--build-dir", type=Path, default=CACHE / "bench", help="for the reference and the Go peer (%(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]}; choose from {', '.join(SECTIONS)}")
    return options


def main() -> None:
    options = parse_options()
    # A broker with its optimizing compiler, which frees a deleted topic's disk at once.
    os.environ.setdefault("KAFKA_JVM_OPTS", "-Xms1g -Xmx1g")
    os.environ.setdefault("KAFKA_PROPERTIES", "log.segment.delete.delay.ms=0")
    with scratch("bench") as directory:
        print(f"Measuring {binary()} on {os.cpu_count()} cores, shared with Kafka and the load")
        with Cluster(directory / "kafka") as cluster:
            rig = Rig(
                directory=directory,
                cluster=cluster,
                kafka=Kafka(cluster.brokers),
                build_dir=options.build_dir.resolve(),
                sets=[options.only] if options.only else list(payloads.SETS),
                rounds=options.rounds,
                seconds=options.seconds,
                connections=options.connections,
                samples=options.samples,
                ids=options.ids,
                events=options.events,
                pending=options.pending,
                chart=options.chart,
            )
            warm_broker(rig, options.warm_up)
            for name in options.sections or SECTIONS:
                print(f"\n## {name}\n\n{SECTIONS[name].__doc__}\n", flush=True)
                SECTIONS[name].run(rig)


if __name__ == "__main__":
    main()
