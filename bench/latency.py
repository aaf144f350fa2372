"""From POST to visible in core, alone and at 2,000 a second, against a bare transaction on the same broker."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

from confluent_kafka import Producer, TopicPartition

from bench.pacer import post_paced
from bench.rig import PACE, Rig, count_committed, median_and_p99, median_ratio, medians
from bench.table import Table
from harness import payloads, webhooks
from harness.kafka import TIMEOUT, Reader, client_settings, event_id
from harness.outcome import require, wait_for

# Long enough for everything to fall idle, which is what makes an event a lone one.
IDLE = 0.05
WARM_UP = 100
BARE = "bare transaction"
BUSY = "bare, beside that load"


def sample(rig: Rig, action: Callable[[int], None]) -> list[float]:
    for number in range(WARM_UP):
        action(number)
    milliseconds = []
    for number in range(WARM_UP, WARM_UP + rig.samples):
        time.sleep(IDLE)
        start = time.perf_counter()
        action(number)
        milliseconds.append((time.perf_counter() - start) * 1e3)
    return milliseconds


def through_hook(rig: Rig, payload_set: str) -> list[float]:
    events = payloads.SETS[payload_set]()
    with rig.deployment() as hook, hook.role("serve") as serve, hook.role("relay") as relay:
        relay.await_ready()
        with Reader(rig.kafka, hook.core) as core, webhooks.Sender(serve.port) as sender:

            def post(number: int) -> None:
                answered = sender.post(webhooks.github(f"lone-{number}", *events[number % len(events)]))
                require(event_id(core.next()) == answered, f"core's next event is not {answered}")

            return sample(rig, post)


def through_hook_at_pace(rig: Rig, payload_set: str) -> list[float]:
    requests = rig.requests("paced", payload_set, PACE * (2 + rig.seconds))
    # The sender and the reader share the interpreter, and neither may keep the other waiting.
    sys.setswitchinterval(0.0001)
    with rig.deployment() as hook, hook.role("serve") as serve, hook.role("relay") as relay:
        relay.await_ready()
        with Reader(rig.kafka, hook.core) as core, ThreadPoolExecutor(1) as pool:
            arrivals = pool.submit(lambda: [(core.next(), time.perf_counter()) for _ in requests])
            due, _ = post_paced(serve.port, requests, PACE)
            seen = {json.loads(record.value() or b"")["dedup_key"]: at for record, at in arrivals.result()}
    return [(seen[f"github:paced-{number}"] - at) * 1e3 for number, at in enumerate(due)][2 * PACE :]


def bare_transaction(rig: Rig) -> list[float]:
    """The least that any relay does: write one record and commit it with an offset."""
    _, body = payloads.small()[0]
    with rig.deployment() as hook, Reader(rig.kafka, hook.topic("github")) as source:
        tuned = {"transactional.id": hook.prefix, "linger.ms": 0, "retry.backoff.ms": 1}
        producer = Producer(client_settings(rig.kafka.brokers) | tuned)
        producer.init_transactions(TIMEOUT)
        group = source.consumer.consumer_group_metadata()

        def transact(number: int) -> None:
            producer.begin_transaction()
            producer.produce(hook.core, body, str(number).encode())
            producer.send_offsets_to_transaction([TopicPartition(source.topic, 0, number)], group, TIMEOUT)
            producer.commit_transaction(TIMEOUT)

        milliseconds = sample(rig, transact)
        require(count_committed(rig.kafka, hook.core) == WARM_UP + rig.samples, "a bare transaction left no record")
        return milliseconds


def bare_transaction_under_load(rig: Rig) -> list[float]:
    """The same while hook takes small events at that pace, which shows how much of the tail is the broker's."""
    # Enough to outlast the samples.
    requests = rig.requests("beside", "small", int(PACE * (4 + rig.samples * IDLE * 1.4)))
    with rig.deployment() as hook, hook.role("serve") as serve, hook.role("relay") as relay:
        relay.await_ready()
        # A process of its own, or the sender would keep the interpreter from the transactions.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            load = pool.submit(post_paced, serve.port, requests, PACE)
            wait_for("the load to start", lambda: load.done() or hook.stored() > 0)
            milliseconds = bare_transaction(rig)
            outlasted = not load.done()
            load.result()
    require(outlasted, "the load ended before the transactions did")
    return milliseconds


def run(rig: Rig) -> None:
    paths: dict[str, Callable[[], list[float]]] = {BARE: partial(bare_transaction, rig)}
    for payload_set in rig.sets:
        paths[f"lone, {payload_set}"] = partial(through_hook, rig, payload_set)
        paths[f"{PACE:,} a second, {payload_set}"] = partial(through_hook_at_pace, rig, payload_set)
    paths[BUSY] = partial(bare_transaction_under_load, rig)
    rounds = [{name: median_and_p99(path()) for name, path in paths.items()} for _ in range(rig.rounds)]
    table = Table("path".ljust(22), "median ms", "p99 ms", "median ratio", "p99 ratio")
    for name in paths:
        ratios = (median_ratio((turns[name][n], turns[BARE][n]) for turns in rounds) for n in (0, 1))
        table.row(name, *medians(turns[name] for turns in rounds), *ratios)
