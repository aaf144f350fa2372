"""The peak memory of serve with very many connections, and with many of the largest bodies at once."""

import dataclasses
import random
import resource
from concurrent.futures import ThreadPoolExecutor

from bench.rig import Rig, settle
from bench.table import Table
from harness import webhooks

CONNECTIONS = 10_000
BODIES, BODY_SIZE = 100, 25 << 20


def many_connections(rig: Rig, payload_set: str) -> tuple[float, ...]:
    with rig.deployment() as hook, hook.role("serve") as serve:
        load = dataclasses.replace(rig, connections=CONNECTIONS).load(serve.port, payload_set)
        serve.await_empty_spool(600)
        settle(hook, load.replies)
        return load.replies, serve.peak_mib()


def large_bodies(rig: Rig) -> tuple[float, ...]:
    # Hex does not compress under LZ4, so every buffer on the way holds the whole body.
    body = b'["' + random.Random(1).randbytes(BODY_SIZE // 2 - 2).hex().encode() + b'"]'
    signed = webhooks.github("", "push", body)
    with rig.deployment(HOOK_SERVE__SPOOL_MAX="16GiB") as hook, hook.role("serve") as serve:

        def post(number: int) -> str:
            with webhooks.Sender(serve.port, timeout=90) as sender:
                return sender.post(signed._replace(headers=signed.headers | {"X-GitHub-Delivery": str(number)}))

        with ThreadPoolExecutor(BODIES) as pool:
            replies = len(set(pool.map(post, range(BODIES))))
        serve.await_empty_spool(600)
        settle(hook, replies)
        return replies, serve.peak_mib()


def run(rig: Rig) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    table = Table("load".ljust(28), "events", "peak MiB")
    for payload_set in rig.sets:
        table.row(f"{CONNECTIONS:,} connections, {payload_set}", *many_connections(rig, payload_set))
    table.row(f"{BODIES} bodies of {BODY_SIZE >> 20} MiB", *large_bodies(rig))
