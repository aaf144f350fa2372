"""Whether the index keeps up with serve at full rate, and how a search's time grows with the index."""

import hashlib
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime

from confluent_kafka import Producer

from bench.rig import Rig, medians, settle
from bench.table import Table
from harness.admin import TOKEN, Api
from harness.hook import Deployment
from harness.outcome import require, wait_for

TIMEOUT = 1800
SMALL = 50_000
MAX_RATIO = 3
# The share of the load that may be unindexed when it ends. An index at half of serve's rate leaves 0.5.
MAX_LAG_SHARE = 0.2
PER_MILLISECOND = 50
PER_ENTITY = 10
TYPES = 25


def await_indexed(api: Api, events: int) -> float:
    def is_done() -> bool:
        index = api.get("status")["index"]
        return not index["catching_up"] and api.indexed() >= events

    return wait_for(f"{events} events to be indexed", is_done, TIMEOUT, interval=0.05)


def live(rig: Rig, payload_set: str) -> tuple[float, ...]:
    with (
        rig.deployment(HOOK_ADMIN__TOKEN=TOKEN) as hook,
        hook.role("serve") as serve,
        hook.role("relay") as relay,
        hook.role("admin") as admin,
    ):
        relay.await_ready()
        admin.await_ready()
        api = Api(admin.port)
        load = rig.load(serve.port, payload_set)
        indexed = api.indexed()
        lag = hook.stored() - indexed
        serve.await_empty_spool(TIMEOUT)
        stored = settle(hook, load.replies)
        hook.await_relayed(TIMEOUT)
        records = 2 * stored
        admin.wait_for("core to be indexed", lambda: admin.metric("hook_index_records_total") >= records, TIMEOUT)
        require(api.indexed() == stored, f"{stored} events were stored, but the index counts {api.indexed()}")
        return load.per_second, lag / load.per_second * 1e3, admin.cpu_seconds() / stored * 1e6, admin.peak_mib()


def backlog(rig: Rig, payload_set: str) -> tuple[float, ...]:
    """serve and the index each with the machine to itself, which they cannot have at once on few cores."""
    with rig.deployment(HOOK_ADMIN__TOKEN=TOKEN) as hook:
        with hook.role("serve") as serve:
            load = rig.load(serve.port, payload_set)
            stored = settle(hook, load.replies)
        with hook.role("relay"):
            hook.await_relayed(TIMEOUT)
        began = time.monotonic()
        with hook.role("admin") as admin:
            admin.await_ready()
            await_indexed(Api(admin.port), stored)
            rate = stored / (time.monotonic() - began)
            return load.per_second, rate, rate / load.per_second, admin.cpu_seconds() / stored * 1e6


def event_id(number: int) -> str:
    return "evt_" + hashlib.sha256(b"github:delivery-%d" % number).hexdigest()[:32]


def moment(start: float, number: int) -> str:
    return datetime.fromtimestamp(start + number // PER_MILLISECOND / 1e3, UTC).isoformat(timespec="milliseconds")


def fill(hook: Deployment, start: float, events: int) -> None:
    """Write each event to its source's topic and to core, as serve and relay would."""
    producer = Producer({"bootstrap.servers": hook.kafka.brokers, "linger.ms": 50, "compression.type": "lz4"})
    topics = hook.topic("github"), hook.core
    for first in range(0, events, PER_MILLISECOND):
        received = moment(start, first)
        for number in range(first, min(first + PER_MILLISECOND, events)):
            entity = f"cooldown-github-issue-{number // PER_ENTITY}"
            value = (
                f'{{"id":"{event_id(number)}","version":1,"source":"github","type":"type.{number % TYPES}",'
                f'"timestamp":"{received}","dedup_key":"github:delivery-{number}","cooldown_key":"{entity}","data":{{}}}}'
            )
            for topic in topics:
                producer.produce(topic, value, entity)
        if first % 25_000 == 0:
            require(producer.flush(60) == 0, "Kafka did not take the events")
    require(producer.flush(60) == 0, "Kafka did not take the events")


def searches(start: float) -> dict[str, tuple[Callable[[int], dict[str, str]], int]]:
    """For each search, its query for the event of some number, and how many events it must find."""
    return {
        "event id": (lambda n: {"q": event_id(n)}, 1),
        "provider's id": (lambda n: {"q": f"delivery-{n}"}, 1),
        "entity": (lambda n: {"q": f"issue-{n // PER_ENTITY}"}, PER_ENTITY),
        "no match": (lambda n: {"q": f"nothing-{n}"}, 0),
        "type": (lambda n: {"type": f"type.{n % TYPES}"}, 50),
        "source and time": (lambda n: {"source": "github", "until": moment(start, n)}, 50),
        "a common status": (lambda _: {"status": "relayed"}, 50),
        "an absent status": (lambda _: {"status": "received"}, 0),
    }


def build(rig: Rig, stack: ExitStack, table: Table, start: float, events: int) -> Api:
    """An admin that has indexed so many events. The table gets what that cost."""
    hook = stack.enter_context(rig.deployment(HOOK_ADMIN__TOKEN=TOKEN))
    fill(hook, start, events)
    admin = stack.enter_context(hook.role("admin"))
    admin.await_ready()
    api = Api(admin.port)
    seconds = await_indexed(api, events)
    size = sum(file.stat().st_size for file in (admin.data_dir / "index").iterdir())
    table.row(events, events / seconds, admin.cpu_seconds() / events * 1e6, size / 2**20, admin.peak_mib())
    return api


def timed(api: Api, query: dict[str, str], expected: int) -> float:
    began = time.perf_counter()
    found = api.get("events", **query)["items"]
    elapsed = time.perf_counter() - began
    require(len(found) == expected, f"{query} found {len(found)} events, not {expected}")
    return elapsed * 1e3


def run(rig: Rig) -> None:
    table = Table("payloads", "serve events/s", "indexed events/s", "ratio", "CPU µs/event")
    for payload_set in rig.sets:
        table.row(payload_set, *medians(backlog(rig, payload_set) for _ in range(rig.rounds)))
    print()
    table = Table("payloads", "serve events/s", "index lag, as ms of load", "CPU µs/event", "peak MiB")
    for payload_set in rig.sets:
        rate, lag_ms, *usage = medians(live(rig, payload_set) for _ in range(rig.rounds))
        table.row(payload_set, rate, lag_ms, *usage)
        require(lag_ms <= MAX_LAG_SHARE * rig.seconds * 1e3, f"the index fell {lag_ms:.0f} ms behind serve")
    print()
    start, chance, ratios = time.time() - 3600, random.Random(1), []
    with ExitStack() as stack:
        table = Table("rebuild of", "events/s", "CPU µs/event", "disk MiB", "peak MiB")
        admins = [(build(rig, stack, table, start, events), events) for events in (SMALL, rig.events)]
        print()
        table = Table("search by".ljust(16), f"ms at {SMALL:,}", f"ms at {rig.events:,}", "ratio")
        for name, (query, expected) in searches(start).items():
            # The two take turns, so that whatever else the machine does slows both alike.
            small, large = medians(
                [timed(api, query(chance.randrange(100, events - 100)), expected) for api, events in admins]
                for _ in range(rig.samples)
            )
            ratios.append(large / small)
            table.row(name, small, large, ratios[-1])
    require(max(ratios) <= MAX_RATIO, f"a search took more than {MAX_RATIO} times as long")
