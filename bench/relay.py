"""How fast the relay works off a backlog, and whether it keeps up with serve at full rate."""

from bench.rig import Rig, medians, require_relayed, settle
from bench.table import Table

TIMEOUT = 600


def backlog(rig: Rig, payload_set: str) -> tuple[float, ...]:
    with rig.deployment() as hook:
        with hook.role("serve") as serve:
            load = rig.load(serve.port, payload_set)
            stored = settle(hook, load.replies)
            serve_cpu = serve.cpu_seconds()
        with hook.role("relay") as relay:
            # Joining the group is no part of the rate.
            relay.await_ready()
            seconds = hook.await_relayed(TIMEOUT)
            cpu = relay.cpu_seconds()
            figures = stored, cpu / stored * 1e6, cpu / serve_cpu, stored / seconds, relay.peak_mib()
        require_relayed(hook, load.replies)
        return figures


def live(rig: Rig, payload_set: str) -> tuple[float, ...]:
    with rig.deployment() as hook, hook.role("serve") as serve, hook.role("relay") as relay:
        relay.await_ready()
        warm_up = rig.warm_up(serve.port, payload_set)
        hook.await_relayed(TIMEOUT)
        load = rig.load(serve.port, payload_set)
        relayed = hook.relayed()
        lag = hook.stored() - relayed
        seconds = hook.await_relayed(TIMEOUT)

        replies = warm_up.replies + load.replies
        serve.await_empty_spool(TIMEOUT)
        settle(hook, replies)
        hook.await_relayed(TIMEOUT)
        require_relayed(hook, replies)
        return load.per_second, lag, lag / load.per_second * 1e3, seconds * 1e3, relay.peak_mib()


def run(rig: Rig) -> None:
    table = Table("payloads", "backlog", "CPU µs/event", "ratio to serve", "events/s", "peak MiB")
    for payload_set in rig.sets:
        table.row(payload_set, *medians(backlog(rig, payload_set) for _ in range(rig.rounds)))
    print()
    table = Table("payloads", "serve events/s", "lag at the end", "as ms of load", "caught up in ms", "peak MiB")
    for payload_set in rig.sets:
        table.row(payload_set, *medians(live(rig, payload_set) for _ in range(rig.rounds)))
