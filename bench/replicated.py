"""The contest of `serve` on three brokers, which answer later because they replicate."""

import dataclasses

from bench import serve
from bench.rig import Rig
from harness.cluster import Cluster
from harness.kafka import Kafka

BROKERS = 3
WARM_UP_SECONDS = 30


def run(rig: Rig) -> None:
    with Cluster(rig.directory / "replicated", BROKERS) as cluster:
        rig = dataclasses.replace(rig, cluster=cluster, kafka=Kafka(cluster.brokers), chart=None)
        with rig.deployment() as hook, hook.role("serve") as gateway:
            rig.load(gateway.port, "small", WARM_UP_SECONDS)
        serve.run(rig)
