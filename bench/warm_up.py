"""A new broker spends a core on compiling itself, which would pass for hook's latency."""

from bench.deliver import await_delivered
from bench.pacer import post_paced
from bench.rig import PACE, Rig
from harness.endpoints import Receiver


def warm_broker(rig: Rig, seconds: int) -> None:
    """Give it the small writes, fetches and transactions that the sections will."""
    with (
        Receiver(rig.directory) as receiver,
        rig.deployment(**receiver.endpoint("app", "sound")) as hook,
        hook.role("deliver") as deliver,
        hook.role("relay") as relay,
        hook.role("serve") as serve,
    ):
        deliver.await_ready()
        relay.await_ready()
        post_paced(serve.port, rig.requests("warm", "small", PACE * seconds), PACE)
        await_delivered(deliver, receiver, PACE * seconds)
