"""CPU for each delivery, from a backlog and at 2,000 a second, against serve's for each event."""

from bench.pacer import post_paced
from bench.rig import PACE, Rig, count_committed, medians, settle
from bench.table import Table
from harness.endpoints import Receiver
from harness.hook import Role
from harness.outcome import require

TIMEOUT = 600


def await_delivered(deliver: Role, receiver: Receiver, count: int) -> list[float]:
    """Wait until that many distinct deliveries have arrived, and return their latencies."""
    deliver.wait_for(f"{count} deliveries", lambda: receiver.count() >= count, TIMEOUT)
    accepted = receiver.take()
    require(len({(a.endpoint, a.event_id) for a in accepted}) == count, f"not {count} distinct deliveries")
    return [a.milliseconds for a in accepted]


def await_recorded(deliver: Role, count: int) -> None:
    def completed() -> float:
        return deliver.metric("hook_deliver_deliveries_total", 'status="completed"')

    deliver.wait_for(f"{count} deliveries to be recorded", lambda: completed() >= count)


def backlog(rig: Rig, receiver: Receiver, payload_set: str) -> tuple[float, ...]:
    with rig.deployment(**receiver.endpoint("app", "sound")) as hook:
        # The endpoint gets only what is received after it was first seen.
        with hook.role("deliver") as deliver:
            deliver.await_ready()
            deliver.terminate()
        with hook.role("serve") as serve:
            replies = rig.load(serve.port, payload_set).replies
            settle(hook, replies)
            serve_cpu = serve.cpu_seconds() / replies * 1e6
        with hook.role("relay") as relay:
            hook.await_relayed(TIMEOUT)
            relay.terminate()
        events = count_committed(rig.kafka, hook.core)
        with hook.role("deliver") as deliver:
            deliver.await_ready()
            seconds = deliver.wait_for("the backlog", lambda: receiver.count() >= events, TIMEOUT)
            await_recorded(deliver, events)
            cpu, peak = deliver.cpu_seconds() / events * 1e6, deliver.peak_mib()
            await_delivered(deliver, receiver, events)
        return serve_cpu, cpu, cpu / serve_cpu, events / seconds, peak


def paced(rig: Rig, receiver: Receiver, payload_set: str) -> tuple[float, ...]:
    requests = rig.requests("paced", payload_set, PACE * rig.seconds)
    with (
        rig.deployment(**receiver.endpoint("app", "sound")) as hook,
        hook.role("deliver") as deliver,
        hook.role("relay") as relay,
        hook.role("serve") as serve,
    ):
        deliver.await_ready()
        relay.await_ready()
        before = serve.cpu_seconds(), deliver.cpu_seconds()
        post_paced(serve.port, requests, PACE)
        await_delivered(deliver, receiver, len(requests))
        await_recorded(deliver, len(requests))
        spent = zip((serve.cpu_seconds(), deliver.cpu_seconds()), before, strict=True)
        serve_cpu, cpu = ((after - start) / len(requests) * 1e6 for after, start in spent)
        return serve_cpu, cpu, cpu / serve_cpu, PACE, deliver.peak_mib()


def run(rig: Rig) -> None:
    table = Table("payloads", "load", "serve µs/event", "µs/delivery", "CPU ratio", "deliveries/s", "peak MiB")
    with Receiver(rig.directory) as receiver:
        for payload_set in rig.sets:
            for measure in (backlog, paced):
                figures = medians(measure(rig, receiver, payload_set) for _ in range(rig.rounds))
                table.row(payload_set, measure.__name__, *figures)
