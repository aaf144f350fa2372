"""Restarts two replicas of every role in turn, under load, as a rollout would. No acknowledged event may be lost."""

import http.client
import itertools
import json
import os
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from harness import admin, webhooks
from harness.endpoints import Receiver
from harness.hook import Deployment, Role
from harness.kafka import Kafka, Reader, event_id
from harness.outcome import Failure, require, scratch, wait_for

ROLES = ("serve", "relay", "deliver", "admin")
SENDERS = 4
# Of each sender.
INTERVAL = 0.02
# Between two restarts, so that each meets work under way.
EVENTS_BETWEEN = 100


class Load:
    """Providers behind a load balancer: what one replica does not take goes to the other."""

    def __init__(self, serves: list[Role]) -> None:
        self.serves = serves
        self.acknowledged: list[str] = []
        self.failed_over = 0
        self.over = threading.Event()

    def send(self, sender: int) -> None:
        replicas = itertools.cycle(self.serves)
        for number in itertools.count(sender, SENDERS):
            if self.over.wait(INTERVAL):
                return
            body = json.dumps({"action": "edited", "repository": {"id": 1}, "issue": {"number": number % 50}})
            webhook = webhooks.github(f"event-{number}", "issues", body.encode())
            try:
                self.post(next(replicas), webhook)
            except (OSError, http.client.HTTPException, Failure):
                self.failed_over += 1
                self.post(next(replicas), webhook)

    def post(self, serve: Role, webhook: webhooks.Webhook) -> None:
        with webhooks.Sender(serve.port) as sender:
            self.acknowledged.append(sender.post(webhook))


def restart(replica: Role) -> None:
    start = time.monotonic()
    replica.terminate()
    print(f"{replica.name} exited with 0 in {time.monotonic() - start:.1f} s", flush=True)
    # A new pod has a new scratch disk. One copy keeps its own, as under systemd.
    if replica.role != "serve" and replica.name.endswith("2") and replica.data_dir.exists():
        shutil.rmtree(replica.data_dir)
    replica.start()
    replica.await_ready()


def roll(replicas: list[Role]) -> set[str]:
    """The ids that were acknowledged meanwhile."""
    load = Load([replica for replica in replicas if replica.role == "serve"])
    with ThreadPoolExecutor(SENDERS) as threads:
        senders = [threads.submit(load.send, number) for number in range(SENDERS)]

        def await_load() -> None:
            wanted = len(load.acknowledged) + EVENTS_BETWEEN
            wait_for("more events", lambda: len(load.acknowledged) >= wanted or any(s.done() for s in senders))

        try:
            for replica in replicas:
                await_load()
                restart(replica)
            await_load()
        finally:
            load.over.set()
    for sender in senders:
        require(sender.exception() is None, f"neither serve took an event: {sender.exception()!r}")
    require(load.failed_over > 0, "no request met a serve that was down")
    return set(load.acknowledged)


def delivered_according_to(replica: Role) -> set[str]:
    api, found, cursor = admin.Api(replica.port), set[str](), dict[str, str]()
    while True:
        page = api.get("events", status="delivered", limit="500", **cursor)
        found.update(event["id"] for event in page["items"])
        if not page["next"]:
            return found
        cursor = {"cursor": page["next"]}


def await_listing(replica: Role, events: set[str]) -> None:
    what = f"{replica.name} to list every event as delivered"
    wait_for(what, lambda: delivered_according_to(replica) == events, interval=0.5)


def main() -> None:
    kafka = Kafka(os.environ["KAFKA_BROKERS"])
    with scratch("rolling") as directory, ExitStack() as stack:
        receiver = stack.enter_context(Receiver(directory))
        settings = receiver.endpoint("app", "sound") | {"HOOK_ADMIN__TOKEN": admin.TOKEN}
        hook = stack.enter_context(Deployment(kafka, directory, ("github",), **settings))
        replicas = [stack.enter_context(hook.role(role, f"{role}-{copy}")) for role in ROLES for copy in (1, 2)]
        for replica in replicas:
            replica.await_ready()

        acknowledged = roll(replicas)

        for replica in replicas:
            if replica.role == "admin":
                await_listing(replica, acknowledged)
        for replica in replicas:
            replica.terminate()
        with Reader(kafka, hook.core) as core:
            in_core = Counter(map(event_id, core.to_end()))
        require(set(in_core) == acknowledged, f"core and the replies differ in {set(in_core) ^ acknowledged}")
        require(in_core.total() == len(acknowledged), f"core repeats events: {in_core.most_common(3)}")
        taken = [request.event_id for request in receiver.take()]
        require(set(taken) == acknowledged, f"the endpoint and the replies differ in {set(taken) ^ acknowledged}")
        print(f"{len(acknowledged)} events are once in core, in both admins, and delivered in {len(taken)} requests")


if __name__ == "__main__":
    main()
