"""Latency from ingress to 99 endpoints, with and without a hundredth that hangs on a large backlog."""

import time
from contextlib import ExitStack
from datetime import UTC, datetime

from confluent_kafka import Producer

from bench.deliver import TIMEOUT, await_delivered
from bench.pacer import post_paced
from bench.rig import PACE, Rig, median_and_p99, median_ratio, medians
from bench.table import Table
from harness import payloads, webhooks
from harness.endpoints import Receiver
from harness.hook import Deployment, Role
from harness.kafka import client_settings
from harness.outcome import require

SOUND = 99
TURN_SECONDS = 2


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


def latency(serve: Role, deliver: Role, receiver: Receiver, name: str) -> tuple[float, float]:
    events = payloads.small()
    numbers = range(PACE * TURN_SECONDS)
    requests = [webhooks.github(f"{name}-{n}", f"e{n % SOUND}", events[n % len(events)][1]) for n in numbers]
    post_paced(serve.port, [request.on_the_wire() for request in requests], PACE)
    return median_and_p99(await_delivered(deliver, receiver, len(requests)))


def start(rig: Rig, stack: ExitStack, receiver: Receiver, hanging: bool) -> tuple[Role, Role]:
    """serve and deliver, with a relay between them."""
    settings = receiver.endpoint("hanging", "hanging") if hanging else {}
    for n in range(SOUND):
        settings |= receiver.endpoint(f"e{n}", "sound", events=f"github:e{n}.*")
    hook = stack.enter_context(rig.deployment(**settings))
    deliver, relay, serve = (stack.enter_context(hook.role(role)) for role in ("deliver", "relay", "serve"))
    deliver.await_ready()
    relay.await_ready()
    if hanging:
        fill(rig, hook, deliver)
    return serve, deliver


def restart(deliver: Role) -> float:
    waiting = pending(deliver)
    deliver.terminate()
    began = time.monotonic()
    deliver.start()
    deliver.await_ready(TIMEOUT)
    seconds = time.monotonic() - began
    require(pending(deliver) >= waiting, "pending deliveries were lost in a restart")
    return seconds


def run(rig: Rig) -> None:
    with Receiver(rig.directory) as receiver, ExitStack() as stack:
        sites = {name: start(rig, stack, receiver, name == "hanging") for name in ("absent", "hanging")}
        # The first turn warms up.
        _, *turns = (
            {name: latency(*roles, receiver, f"turn-{n}") for name, roles in sites.items()}
            for n in range(1 + rig.rounds * rig.seconds)
        )
        table = Table("the hundredth", "pending", "median ms", "p99 ms", "p99 ratio", "peak MiB", "restart s")
        for name, (_, deliver) in sites.items():
            ratio = median_ratio((turn[name][1], turn["absent"][1]) for turn in turns)
            waiting, peak, seconds = pending(deliver), deliver.peak_mib(), restart(deliver)
            latencies = medians(turn[name] for turn in turns)
            table.row(name, waiting, *latencies, ratio, max(peak, deliver.peak_mib()), seconds)
