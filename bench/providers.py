"""CPU for each stored event of every provider's sample, and of forms and gzip, against as much GitHub JSON."""

import dataclasses
import gzip
import statistics
import urllib.parse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bench import samples
from bench.rig import Rig, median_ratio
from bench.table import Table
from harness import payloads, webhooks
from harness.hook import Deployment, Role
from harness.outcome import require
from harness.webhooks import Webhook

# The same requests go round and round, and each must be stored every time.
FORGETFUL = {"HOOK_RELAY__DEDUP_WINDOW": "1ms"}
# The samples are signed once, and must all be sent within their five minutes.
SECONDS = 2

Side = tuple[Deployment, Role, Sequence[Webhook]]


def duplicates(serve: Role) -> int:
    """Requests that followed their stored copy within the millisecond. Their CPU counts, and they do not."""
    return int(serve.metric("hook_requests_total", 'outcome="duplicate"'))


def cpu_per_event(rig: Rig, hook: Deployment, serve: Role, requests: Sequence[Webhook]) -> float:
    topic = hook.topic(requests[0].source)
    stored, copies, cpu = hook.kafka.stored(topic), duplicates(serve), serve.cpu_seconds()
    replies = rig.load_with(serve.port, [request.on_the_wire() for request in requests], SECONDS).replies
    serve.await_empty_spool(60)
    stored, copies = hook.kafka.stored(topic) - stored, duplicates(serve) - copies
    require(
        stored + copies >= replies and copies <= replies / 5,
        f"{topic} gained {stored} records for {replies} replies, {copies} of them duplicates",
    )
    return (serve.cpu_seconds() - cpu) / stored * 1e6


def side_by_side(rig: Rig, own: Side, yardstick: Side) -> tuple[float, float]:
    """Loads that run at the same time meet the same host, however short they are."""
    shared = dataclasses.replace(rig, connections=max(1, rig.connections // 2))
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(cpu_per_event, shared, *yardstick)
        return cpu_per_event(shared, *own), beside.result()


def as_github(request: Webhook) -> Webhook:
    """The same JSON, or for any other body as many bytes of it."""
    is_json = request.body.startswith((b"{", b"["))
    return webhooks.github("same", "push", request.body if is_json else b'"' + b"x" * len(request.body[2:]) + b'"')


def shapes(payload_set: str) -> dict[str, list[Webhook]]:
    def shaped(number: int, event: str, body: bytes, **headers: str) -> Webhook:
        webhook = webhooks.github(str(number), event, body)
        return webhook._replace(headers=webhook.headers | {k.replace("_", "-"): v for k, v in headers.items()})

    events = list(enumerate(payloads.SETS[payload_set]()))
    form = "application/x-www-form-urlencoded"
    return {
        "JSON": [shaped(n, event, body) for n, (event, body) in events],
        "form": [
            shaped(n, event, urllib.parse.urlencode({"payload": body}).encode(), Content_Type=form)
            for n, (event, body) in events
        ],
        "gzip": [shaped(n, event, gzip.compress(body), Content_Encoding="gzip") for n, (event, body) in events],
    }


def run(rig: Rig) -> None:
    with rig.deployment(**FORGETFUL) as hook, rig.deployment(**FORGETFUL) as plain:
        secrets, requests = samples.capture(hook.directory)
        hook.env |= secrets | {"HOOK_SOURCES__CONTENTFUL__TOLERANCE": "5m"}  # Its own 30 s would pass.
        hook.create_topics()
        with hook.role("serve") as serve, plain.role("serve") as github:
            table = Table("provider".ljust(12), "bytes", "CPU µs/event", "CPU ratio")
            for request in requests:
                own, yardstick = side_by_side(rig, (hook, serve, [request]), (plain, github, [as_github(request)]))
                table.row(request.source, len(request.body), own, own / yardstick)

    print()
    table = Table("payloads", "sent as", "mean bytes", "CPU µs/event", "CPU ratio")
    with (
        rig.deployment(**FORGETFUL) as hook,
        rig.deployment(**FORGETFUL) as plain,
        hook.role("serve") as serve,
        plain.role("serve") as github,
    ):
        for payload_set in rig.sets:
            shaped = shapes(payload_set)
            for shape, sent in shaped.items():
                loads = (hook, serve, sent), (plain, github, shaped["JSON"])
                rounds = [side_by_side(rig, *loads) for _ in range(rig.rounds)]
                size = statistics.mean(len(request.body) for request in sent)
                table.row(payload_set, shape, size, statistics.median(own for own, _ in rounds), median_ratio(rounds))
