"""create-hook-topics.sh makes exactly the topics that `hook topics` makes."""

import os
import subprocess
from pathlib import Path

from confluent_kafka.admin import ConfigResource, ResourceType

from harness import cluster
from harness.hook import Deployment
from harness.kafka import Kafka
from harness.outcome import require, scratch, wait_for
from harness.paths import ROOT

SCRIPT = ROOT / "skills/kafka-topic-setup/scripts/create-hook-topics.sh"
SOURCES = ("github", "linear")


def describe(hook: Deployment) -> dict[str, object]:
    """Every setting of every topic, with the prefix left out of the names."""
    settings: dict[str, object] = {}
    for topic, partitions in hook.kafka.topics(hook.topic("")).items():
        name = topic.replace(hook.prefix, "*")
        [answer] = hook.kafka.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
        settings |= {f"{name} {key}": entry.value for key, entry in answer.result().items()}
        settings[f"{name} replicas of each partition"] = [len(partition.replicas) for partition in partitions]
    return settings


def run_script(hook: Deployment, tools: Path, sources: str) -> subprocess.CompletedProcess[str]:
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "TOPIC_PREFIX": hook.prefix, "SOURCES": sources}
    return subprocess.run([SCRIPT], env=os.environ | env, capture_output=True, text=True)


def main() -> None:
    kafka = Kafka(os.environ["KAFKA_BROKERS"])
    with scratch("topics") as directory, Deployment(kafka, directory, SOURCES) as by_hook:
        tool = directory / "kafka-topics.sh"
        tool.write_text(f'#!/bin/sh\nexec "{cluster.SCRIPT}" tool org.apache.kafka.tools.TopicCommand "$@"\n')
        tool.chmod(0o755)
        by_script = Deployment(kafka, directory, SOURCES)

        for bad in ("", "github core", "github My_Service"):
            require(run_script(by_script, directory, bad).returncode != 0, f"SOURCES={bad!r} was accepted")
        require(not describe(by_script), "a refused run made topics")

        # The second run meets topics that exist, and adds a source.
        for sources in (SOURCES[:1], SOURCES):
            done = run_script(by_script, directory, " ".join(sources))
            require(done.returncode == 0, f"the script failed:\n{done.stdout}{done.stderr}")
        wait_for("the last topic", lambda: bool(kafka.topics(by_script.topic(SOURCES[-1]))))

        wanted, made = describe(by_hook), describe(by_script)
        kafka.delete_topics(by_script.topic(""))
        differences = [
            f"{key}: {wanted.get(key)} by hook, {made.get(key)} by the script"
            for key in sorted(wanted | made)
            if wanted.get(key) != made.get(key)
        ]
        require(not differences, "\n".join(["the topics differ", *differences[:20]]))
        print(f"{len(kafka.topics(by_hook.topic('')))} topics agree in {len(wanted)} settings")


if __name__ == "__main__":
    main()
