"""One run: start the system, load it, strike it, and collect what is left."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from chaos import deliveries, events
from chaos.evidence import Evidence, collect
from chaos.ledger import Ledger
from chaos.load import Load
from chaos.schedule import Schedule, follow
from chaos.system import REPLICAS, Replica, System
from harness.cluster import Cluster
from harness.endpoints import Receiver
from harness.hook import Deployment
from harness.kafka import Kafka


@dataclass(frozen=True)
class Scenario:
    seed: int
    events: int
    rate: int
    schedule: Schedule
    brokers: int
    settings: dict[str, str]


def run(scenario: Scenario, directory: Path) -> tuple[Ledger, Evidence]:
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(directory / "kafka", scenario.brokers))
        settings = {f"HOOK_SOURCES__{events.COOLED.upper()}__COOLDOWN": events.COOLDOWN, **scenario.settings}
        receiver = stack.enter_context(Receiver(directory))
        settings |= deliveries.settings(receiver)
        hook = Deployment(Kafka(cluster.brokers), directory, events.SOURCES, **settings)
        hook.create_topics()
        roles = [stack.enter_context(hook.role(role, name)) for role, names in REPLICAS.items() for name in names]
        for role in roles:
            role.await_ready()

        system = System(cluster, hook, {role.name: Replica(role) for role in roles}, receiver)
        ledger = _strike_under_load(system, scenario)
        system.say("the load is over")
        return ledger, collect(system)


def _strike_under_load(system: System, scenario: Scenario) -> Ledger:
    with ThreadPoolExecutor(len(system.replicas) + 1) as threads:
        try:
            strikes = [threads.submit(follow, system, target, faults) for target, faults in scenario.schedule.items()]
            load = Load(
                system, scenario.seed, scenario.events, scenario.rate, lambda: not all(s.done() for s in strikes)
            )
            asyncio.run(_supervise(system, load, strikes))
        except BaseException:
            system.abandoned.set()
            raise
    return load.ledger


async def _supervise(system: System, load: Load, strikes: list[Future[None]]) -> None:
    """Run the load, but end at once if a fault cannot be mended or a replica exits unasked."""
    running = asyncio.create_task(load.run())
    while not running.done():
        await asyncio.wait([running], timeout=0.2)
        for strike in strikes:
            if strike.done():
                strike.result()
        for replica in system.replicas.values():
            replica.require_alive()
    try:
        running.result()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
