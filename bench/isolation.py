"""Latency from ingress to 99 endpoints, with and without a hundredth that hangs on a large backlog."""

import time
from datetime import UTC, datetime

from confluent_kafka import Producer

from bench.deliver import TIMEOUT, await_delivered
from bench.pacer import post_paced
from bench.rig import PACE, Rig, median_and_p99, medians
from bench.table import Table
from harness import payloads, webhooks
from harness.endpoints import Receiver
from harness.hook import Deployment, Role
from harness.kafka import client_settings
from harness.outcome import require

SOUND = 99


def pending(deliver: Role) -> float:
    return deliver.metric("hook_deliver_pending", 'endpoint="hanging"')


def fill(rig: Rig, hook: Deployment, deliver: Role) -> None:
    """Write straight into core the events that only the hanging endpoint wants."""
    events, now = payloads.small(), datetime.now(UTC).isoformat().encode()
    envelope = b'{"id":"evt_%032x","version":1,"source":"bulk","type":"t","timestamp":"%s","dedup_key":"%d","data":%s}'
    producer = Producer(client_settings(rig.kafka.brokers) | {"compression.type": "lz4", "enable.idempotence": True})
    for n in range(rig.pending):
        producer.produce(hook.core, envelope % (n, now, n, events[n % len(events)][1]), str(n))
        if n % 20_000 == 0:
            producer.flush()
    require(producer.flush(TIMEOUT) == 0, "Kafka did not take the backlog")
    deliver.wait_for(f"{rig.pending} deliveries to be pending", lambda: pending(deliver) >= rig.pending, TIMEOUT)


def latency(rig: Rig, serve: Role, deliver: Role, receiver: Receiver, name: str) -> tuple[float, float]:
    events = payloads.small()
    numbers = range(PACE * rig.seconds)
    requests = [webhooks.github(f"{name}-{n}", f"e{n % SOUND}", events[n % len(events)][1]) for n in numbers]
    post_paced(serve.port, [request.on_the_wire() for request in requests], PACE)
    return median_and_p99(await_delivered(deliver, receiver, len(requests)))


def measure(rig: Rig, receiver: Receiver, hanging: bool) -> list[float]:
    settings = receiver.endpoint("hanging", "hanging") if hanging else {}
    for n in range(SOUND):
        settings |= receiver.endpoint(f"e{n}", "sound", events=f"github:e{n}.*")
    with (
        rig.deployment(**settings) as hook,
        hook.role("deliver") as deliver,
        hook.role("relay") as relay,
        hook.role("serve") as serve,
    ):
        deliver.await_ready()
        relay.await_ready()
        if hanging:
            fill(rig, hook, deliver)
        rounds = [latency(rig, serve, deliver, receiver, f"round-{n}") for n in range(1 + rig.rounds)]
        waiting, peak = pending(deliver), deliver.peak_mib()

        deliver.terminate()
        start = time.monotonic()
        deliver.start()
        deliver.await_ready(TIMEOUT)
        restart = time.monotonic() - start
        require(pending(deliver) >= waiting, "pending deliveries were lost in a restart")
        # The first round warms up.
        return [waiting, *medians(rounds[1:]), max(peak, deliver.peak_mib()), restart]


def run(rig: Rig) -> None:
    with Receiver(rig.directory) as receiver:
        # The baseline goes last, and meets the warmer broker.
        figures = {"hanging": measure(rig, receiver, True), "absent": measure(rig, receiver, False)}
    table = Table("the hundredth", "pending", "median ms", "p99 ms", "peak MiB", "restart s", "p99 ratio")
    for name, row in figures.items():
        table.row(name, *row, row[2] / figures["absent"][2])
