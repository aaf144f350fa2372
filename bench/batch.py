"""Time for one batch, by its size. In proportion means the same time for each member."""

import http.client
import statistics
import time
import uuid
from contextlib import closing

from bench.rig import Rig, settle
from bench.table import Table
from harness import payloads, webhooks
from harness.hook import Deployment
from harness.outcome import require

SOURCE = "gocardless"
SIZES = (1_000, 10_000)
MEMBERS_A_ROUND = 50_000


def seconds_to_post(port: int, size: int) -> float:
    name = uuid.uuid4().hex
    events = [
        {"id": f"{name}-{n}", "resource_type": "payments", "action": "confirmed", "links": {"payment": f"PM{n}"}}
        for n in range(size)
    ]
    body = payloads.compact({"events": events, "meta": {"webhook_id": name}})
    headers = {"Content-Type": "application/json", "Webhook-Signature": webhooks.signature(body)}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        start = time.perf_counter()
        connection.request("POST", f"/webhook/{SOURCE}", body, headers)
        reply = connection.getresponse()
        ids = reply.read().count(b'"evt_')
        seconds = time.perf_counter() - start
    require(reply.status == 200 and ids == size, f"a batch of {size} was answered {reply.status} with {ids} ids")
    return seconds


def run(rig: Rig) -> None:
    table = Table("members", "ms/batch", "µs/member", "CPU µs/member")
    with Deployment(rig.kafka, rig.directory, (SOURCE,)) as hook, hook.role("serve") as gateway:
        seconds_to_post(gateway.port, SIZES[-1])
        stored = settle(hook, SIZES[-1])
        for size in SIZES:
            cpu, batches = gateway.cpu_seconds(), rig.rounds * MEMBERS_A_ROUND // size
            seconds = statistics.median(seconds_to_post(gateway.port, size) for _ in range(batches))
            stored = settle(hook, stored + batches * size)
            cpu = (gateway.cpu_seconds() - cpu) / (batches * size)
            table.row(f"{size:,}", seconds * 1e3, seconds / size * 1e6, cpu * 1e6)
