"""Every route of the admin API."""

import json
import re
from contextlib import closing
from typing import Any

from bench.wide.site import RARE, Site, fresh
from bench.wide.stopwatch import FLAT, LINEAR, Growth, Stopwatch
from harness.outcome import require, wait_for

PAGE = 50


class Caller:
    def __init__(self, site: Site, watch: Stopwatch) -> None:
        self.site, self.watch, self.api = site, watch, site.api()
        self.timed: set[str] = set()

    def raw(self, growth: Growth, route: str, name: str = "", body: object = None, note: str = "") -> bytes:
        """`route` is a method and a path as the OpenAPI document has it, and `name` fills its parameter."""
        method, path = re.sub(r"\{\w+}", name, route).split(" /")
        self.timed.add(route.partition("?")[0])
        with self.watch.time(f"{route}, {note}" if note else route, growth):
            return self.api.call(method, path, body)

    def __call__(self, growth: Growth, route: str, name: str = "", body: object = None, note: str = "") -> Any:
        return json.loads(self.raw(growth, route, name, body, note))


def look(call: Caller) -> None:
    site, expect = call.site, call.watch.expect
    expect(call(FLAT, "GET /status")["kafka_reachable"], True)
    expect(call(FLAT, "GET /overview")["failed"], site.counts["failing"])
    expect(call(FLAT, "GET /overview?hours=720")["failed"], site.counts["failing"])
    for query in "", "?source=github", "?type=bulk.*", "?status=pending", "?status=delivered":
        expect(len(call(FLAT, f"GET /events{query}")["items"]), PAGE)
    expect({each["status"] for each in call(FLAT, "GET /events?status=failed&limit=10")["items"]}, {"failed"})
    expect(len({each["id"] for each in call(FLAT, "GET /events?type=rare.*")["items"]}), site.counts["rare"])
    expect({each["id"] for each in call(FLAT, "GET /events?q={id}", site.provider_id)["items"]}, {site.event_id})
    expect(call(FLAT, "GET /events/{id}", site.event_id)["event"]["endpoints"], {"rare": "completed"})
    expect(call(FLAT, "GET /events/{id}/envelope", site.event_id)["id"], site.event_id)
    expect(site.large.body in call.raw(LINEAR, "GET /events/{id}/envelope", site.large_id, note="large"), True)
    expect({each["source"] for each in call(LINEAR, "GET /rejections")["items"]}, {*site.sources, "mended"})
    expect(len(call(FLAT, "GET /dead-letters?limit=20")["items"]), 20)
    expect(len(call(FLAT, "GET /dead-letters?limit=20&source=mended&all=true")["items"]), 20)
    expect(call(FLAT, "GET /dead-letters?endpoint=rare")["items"], [])
    expect(call(FLAT, "GET /dead-letters/{id}/body", site.letter_id)["type"], "mended")
    expect({kind["type"] for kind in call(LINEAR, "GET /catalog")} >= {f"{k}.opened" for k in site.counts}, True)
    expect({each["name"] for each in call(LINEAR, "GET /sources") if each["enabled"]}, {*site.sources, "mended"})


def ingest(call: Caller) -> None:
    for growth, note, ids, count in (FLAT, "one", [call.site.letter_id], 1), (LINEAR, "all", [], call.site.unusable):
        ingested = call(growth, "POST /dead-letters/ingest", body={"ids": ids}, note=note)
        call.watch.expect([len(each["events"]) for each in ingested], [1] * count)


def stream(call: Caller) -> None:
    call.timed.add("GET /stream")
    with closing(call.site.api()) as api, call.watch.time("GET /stream, to a new event", FLAT):
        lines, event_id = api.open("GET", "stream"), call.site.post(fresh(1)[0])
        wait_for(f"{event_id} in the stream", lambda: event_id in lines.readline().decode(), interval=0)


def manage_endpoints(call: Caller) -> None:
    site, expect = call.site, call.watch.expect
    expect({each["name"] for each in call(LINEAR, "GET /endpoints")}, set(site.endpoints))
    expect(call(FLAT, "GET /endpoints/{name}", "failing")["failed"], site.counts["failing"])
    created = call(FLAT, "POST /endpoints/{name}", "trial", {"url": site.url("trial")})
    expect(created["name"], "trial")
    expect(call(FLAT, "PATCH /endpoints/{name}", "trial", {"options": {"ordered": True}})["options"]["ordered"], True)
    expect(call(FLAT, "POST /endpoints/{name}/pause", "trial")["paused"], True)
    expect(call(FLAT, "POST /endpoints/{name}/resume", "trial")["paused"], False)
    expect(call(FLAT, "POST /endpoints/{name}/rotate", "trial", {})["secret"] == created["secret"], False)
    expect(call(FLAT, "POST /endpoints/{name}/test", "trial")["outcome"], "success")
    call.raw(FLAT, "DELETE /endpoints/{name}", "trial")
    expect(len(call.api.get("endpoints")), len(site.endpoints))


def replay(call: Caller) -> None:
    site, expect = call.site, call.watch.expect
    one = {"ids": [site.event_id], "endpoints": ["rare"]}
    for growth, note, selection, total in [
        (FLAT, "one event", one, 1),
        (FLAT, f"{RARE} by type", {"type": "rare.*", "endpoints": ["rare"]}, site.counts["rare"]),
        (LINEAR, "all failed", {"status": "failed"}, site.counts["failing"]),
    ]:
        expect(call(growth, "POST /replays/preview", body={"selection": selection}, note=note)["total"], total)

    started = call(FLAT, "POST /replays", body={"selection": one}, note="one event")["id"]
    with call.watch.time("from there until it is delivered", FLAT):
        site.await_replay(started)
    expect(call(FLAT, "GET /replays/{id}", started)["progress"]["completed"], 1)
    expect(call(FLAT, "GET /replays")[0]["id"], started)

    held = {"selection": {"ids": [site.held_id], "endpoints": ["held"]}}
    started = json.loads(call.api.call("POST", "replays", held))["id"]
    site.await_replay(started, finished=False)
    expect(call(FLAT, "POST /replays/{id}/cancel", started)["state"], "cancelled")


def measure(site: Site, watch: Stopwatch) -> None:
    call = Caller(site, watch)
    paths = call(FLAT, "GET /openapi.json")["paths"]
    for calls in look, ingest, stream, manage_endpoints, replay:
        calls(call)
    routes = {f"{method.upper()} {path.removeprefix('/api/v1')}" for path in paths for method in paths[path]}
    require(routes <= call.timed, f"these routes are not timed: {', '.join(sorted(routes - call.timed))}")
