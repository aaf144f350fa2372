"""Starting and stopping each role, draining the spool, and rebuilding what a disk held."""

import shutil
import socket
from contextlib import ExitStack

from bench.admin import await_indexed
from bench.wide.site import TIMEOUT, Site, fresh, post
from bench.wide.stopwatch import FLAT, LINEAR, Growth, Stopwatch
from harness.hook import Role
from harness.kafka import Reader, event_id
from harness.outcome import wait_for

# What a start must read: the relay every id in its window, and deliver every pending delivery.
STARTS = {"serve": FLAT, "relay": LINEAR, "deliver": LINEAR, "admin": FLAT}
COMMANDS = [*STARTS, "run", "dev"]
# The embedded broker holds 5 MiB a partition.
DEV_EVENTS = 500


def start(role: Role, watch: Stopwatch, growth: Growth, note: str = "") -> None:
    with watch.time(f"hook {role.role}, until ready{note}", growth):
        role.start()
        role.await_ready(TIMEOUT)


def stop(role: Role, watch: Stopwatch, growth: Growth = FLAT) -> None:
    with watch.time(f"hook {role.role}, SIGTERM to exit", growth):
        role.terminate()


def deliver_one(site: Site, watch: Stopwatch, serve: Role, after: str) -> None:
    """Being ready must mean being at work."""
    with watch.time(f"a first delivery after {after}", FLAT):
        sent = site.post(fresh(1, site.endpoints[-1])[0], serve)
        wait_for(f"{sent} to arrive", lambda: any(each.event_id == sent for each in site.receiver.take()), 60, 0.005)


def restart(site: Site, watch: Stopwatch) -> None:
    for role in site.roles.values():
        stop(role, watch)
    with ExitStack() as stack:
        whole = site.hook.role("run")
        stack.push(whole)
        start(whole, watch, LINEAR)
        deliver_one(site, watch, whole, "that")
        stop(whole, watch)
    shutil.rmtree(whole.data_dir)
    for name, role in site.roles.items():
        start(role, watch, STARTS[name])
    deliver_one(site, watch, site.roles["serve"], "those")


def rebuild_index(site: Site, watch: Stopwatch) -> None:
    admin = site.roles["admin"]
    admin.terminate()
    shutil.rmtree(admin.data_dir / "index")
    with watch.time("rebuilding the index", LINEAR):
        admin.start()
        admin.await_ready()
        await_indexed(site.api(), site.events)
    watch.expect(site.api().get("overview")["failed"], site.counts["failing"])


def drain_spool(site: Site, watch: Stopwatch) -> None:
    """Also a deployment's first steps, since it needs one with empty topics."""
    hook, events = site.deployment(), site.events // 4
    with watch.time("hook topics, creating them", LINEAR):
        hook.create_topics()
    serve = hook.role("serve")
    with ExitStack() as stack:
        stack.push(hook)
        stack.push(serve)
        # Bound, but not listening: a Kafka that is down.
        absent = stack.enter_context(socket.socket())
        absent.bind(("127.0.0.1", 0))
        serve.env["KAFKA_BROKERS"] = f"127.0.0.1:{absent.getsockname()[1]}"
        start(serve, watch, FLAT, " with Kafka down")
        post(serve.port, fresh(events))
        serve.kill()
        serve.env["KAFKA_BROKERS"] = hook.kafka.brokers
        with watch.time("hook serve, until its spool has drained", LINEAR):
            serve.start()
            wait_for("the spool to drain", lambda: hook.kafka.stored(hook.topic("github")) >= events, TIMEOUT, 0.02)
            serve.await_empty_spool(TIMEOUT)
        with Reader(hook.kafka, hook.topic("github")) as reader:
            watch.expect(len({event_id(record) for record in reader.to_end()}), events)


def dev(site: Site, watch: Stopwatch) -> None:
    role, events = site.hook.role("dev"), DEV_EVENTS * site.scale

    def relayed() -> int:
        return len(
            site.run(
                "tail", "--from-beginning", "--no-follow", "--direct", HOOK_DATA_DIR=str(role.data_dir)
            ).splitlines()
        )

    with ExitStack() as stack:
        stack.push(role)
        start(role, watch, FLAT)
        post(role.port, fresh(events))
        wait_for("hook dev to relay its events", lambda: relayed() == events)
        stop(role, watch, LINEAR)
        start(role, watch, LINEAR, " with its saved events")
        watch.expect(relayed(), events)
    shutil.rmtree(role.data_dir)


def measure(site: Site, watch: Stopwatch) -> None:
    for steps in restart, rebuild_index, drain_spool, dev:
        steps(site, watch)
