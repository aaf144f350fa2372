"""CPU for each stored event of every provider's sample, and of forms and gzip, against GitHub's JSON."""

import gzip
import statistics
import urllib.parse
from collections.abc import Sequence

from bench import samples
from bench.rig import Rig
from bench.table import Table
from harness import payloads, webhooks
from harness.hook import Deployment, Role
from harness.outcome import require
from harness.webhooks import Webhook

# The same requests go round and round, and each must be stored every time.
FORGETFUL = {"HOOK_RELAY__DEDUP_WINDOW": "1ms"}
BASELINE_EVERY = 6


def cpu_per_event(rig: Rig, hook: Deployment, serve: Role, requests: Sequence[Webhook], seconds: int) -> float:
    topic = hook.topic(requests[0].source)
    stored, cpu = hook.kafka.stored(topic), serve.cpu_seconds()
    replies = rig.load_with(serve.port, [request.on_the_wire() for request in requests], seconds).replies
    serve.await_empty_spool(60)
    stored = hook.kafka.stored(topic) - stored
    require(stored >= 0.98 * replies, f"{topic} gained {stored} records for {replies} replies")
    return (serve.cpu_seconds() - cpu) / stored * 1e6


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
    table = Table("payloads", "sent as", "mean bytes", "CPU µs/event", "CPU ratio")
    for payload_set in rig.sets:
        with rig.deployment(**FORGETFUL) as hook, hook.role("serve") as serve:
            rig.warm_up(serve.port, payload_set)
            cpu = {}
            for shape, requests in shapes(payload_set).items():
                cpu[shape] = cpu_per_event(rig, hook, serve, requests, rig.seconds)
                size = statistics.mean(len(request.body) for request in requests)
                table.row(payload_set, shape, size, cpu[shape], cpu[shape] / cpu["JSON"])

    print()
    table = Table("provider".ljust(12), "bytes", "CPU µs/event", "CPU ratio")
    with rig.deployment(**FORGETFUL) as hook:
        secrets, requests = samples.capture(hook.directory)
        hook.env |= secrets | {"HOOK_SOURCES__CONTENTFUL__TOLERANCE": "5m"}  # Its own 30 s would pass.
        hook.create_topics()
        baseline = [request for request in requests if request.source == "github"]
        with hook.role("serve") as serve:
            cpu_per_event(rig, hook, serve, baseline, 2)
            for position, request in enumerate(requests):
                if position % BASELINE_EVERY == 0:
                    github = cpu_per_event(rig, hook, serve, baseline, 1)
                own = cpu_per_event(rig, hook, serve, [request], 1)
                table.row(request.source, len(request.body), own, own / github)
