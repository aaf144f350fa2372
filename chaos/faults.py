"""The kinds of fault. Each breaks its target, waits, and mends it again."""

import shutil
import signal
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from chaos.system import System
from harness.outcome import require, wait_for

KAFKA = "kafka"
SESSION_TIMEOUT = 10


class Kind(NamedTuple):
    name: str
    # A role, or KAFKA.
    strikes: str
    inject: Callable[[System, str, float], None]
    # The least and the most seconds that the target stays broken.
    seconds: tuple[float, float]
    # Out of a hundred faults.
    share: int


def kill(system: System, target: str, seconds: float) -> None:
    with system.replicas[target].down() as process:
        process.kill()
        system.pause(seconds)


def terminate(system: System, target: str, seconds: float) -> None:
    with system.replicas[target].down() as process:
        process.terminate()
        system.pause(seconds)


def wipe(system: System, target: str, seconds: float) -> None:
    with system.replicas[target].down() as process:
        process.kill()
        if process.data_dir.exists():
            shutil.rmtree(process.data_dir)
        system.pause(seconds)


def freeze(system: System, target: str, seconds: float) -> None:
    child = system.replicas[target].process.child
    child.send_signal(signal.SIGSTOP)
    system.pause(seconds)
    child.send_signal(signal.SIGCONT)


def kill_leader(system: System, _: str, seconds: float) -> None:
    """Kill the broker that leads most of hook's partitions."""
    topics = system.hook.kafka.topics(system.hook.topic(""))
    [(leader, _count)] = Counter(p.leader for partitions in topics.values() for p in partitions).most_common(1)
    system.cluster.kill(leader)
    system.pause(seconds)
    _mend_cluster(system)


def stop_brokers(system: System, _: str, seconds: float) -> None:
    system.cluster.stop()
    system.pause(seconds)
    _mend_cluster(system)


def lose_spool(system: System, _: str, seconds: float) -> None:
    """Sabotage, not a fault that hook survives: delete a spool that holds the only copy of its events."""
    victim = system.all("serve")[0].process
    # A lone Kafka 4.4 broker that is killed in the middle of a commit can leave it open for ever.
    committers = [replica.process.child for role in ("relay", "deliver") for replica in system.all(role)]
    for child in committers:
        child.send_signal(signal.SIGSTOP)
    system.pause(1)
    system.cluster.kill()
    for child in committers:
        child.send_signal(signal.SIGCONT)
    system.pause(seconds)
    require(victim.metric("hook_spool_records") > 0, "nothing was spooled while Kafka was down")
    wipe(system, victim.name, 0)
    _mend_cluster(system)


def _mend_cluster(system: System) -> None:
    system.cluster.start()
    wait_for("every Kafka replica to be in sync", system.hook.kafka.in_sync, timeout=180, interval=0.5)


def kinds(outage: float) -> list[Kind]:
    return [
        Kind("kill -9", "serve", kill, (0, 2), 18),
        Kind("SIGTERM", "serve", terminate, (0, 2), 14),
        *(
            kind
            for role in ("relay", "deliver")
            for kind in (
                Kind("kill -9", role, kill, (0, 3), 8),
                Kind("SIGTERM", role, terminate, (0, 3), 8),
                Kind("freeze", role, freeze, (SESSION_TIMEOUT + 2, SESSION_TIMEOUT + 6), 5),
                Kind("wipe the disk", role, wipe, (0, 3), 7),
            )
        ),
        Kind("kill a leader", KAFKA, kill_leader, (2, 12), 10),
        Kind("stop all brokers", KAFKA, stop_brokers, (outage, outage), 2),
    ]


SABOTAGE = Kind("delete a spool in an outage", KAFKA, lose_spool, (4, 4), 0)
