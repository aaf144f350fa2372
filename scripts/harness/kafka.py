"""What Kafka holds, asked through a client that shares no code with hook's own."""

import logging
import time
import uuid
from collections.abc import Iterator
from typing import Any, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec, PartitionMetadata

from harness.outcome import require, wait_for

TIMEOUT = 60

# Brokers are killed on purpose, and librdkafka would report every refused connection.
_unheard = logging.Logger("librdkafka", logging.CRITICAL)


def client_settings(brokers: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": brokers,
        "logger": _unheard,
        "reconnect.backoff.max.ms": 500,
        "socket.nagle.disable": True,
    }


class Kafka:
    def __init__(self, brokers: str) -> None:
        self.brokers = brokers
        self.admin = AdminClient(client_settings(brokers))

    def topics(self, prefix: str) -> dict[str, list[PartitionMetadata]]:
        topics = self.admin.list_topics(timeout=TIMEOUT).topics
        return {name: list(topic.partitions.values()) for name, topic in topics.items() if name.startswith(prefix)}

    def in_sync(self) -> bool:
        """Whether every partition has a leader and all its replicas."""
        return all(p.leader >= 0 and len(p.isrs) == len(p.replicas) for ps in self.topics("").values() for p in ps)

    def delete_topics(self, prefix: str) -> None:
        if names := list(self.topics(prefix)):
            for deleted in self.admin.delete_topics(names, operation_timeout=TIMEOUT).values():
                deleted.result()

    def ends(self, topic: str) -> dict[int, int]:
        """Each partition's high watermark."""
        ends: dict[int, int] = {}

        def answered() -> bool:
            latest = {TopicPartition(topic, p.id): OffsetSpec.latest() for p in self.topics(topic).get(topic, [])}
            if not latest:
                return False
            answers = self.admin.list_offsets(latest, isolation_level=IsolationLevel.READ_UNCOMMITTED)
            try:
                ends.update({p.partition: answer.result().offset for p, answer in answers.items()})
            except KafkaException:  # A leader is moving.
                return False
            return True

        wait_for(f"the offsets of {topic}", answered, TIMEOUT)
        return ends

    def stored(self, topic: str) -> int:
        """The number of records in a topic that is written without transactions."""
        return sum(self.ends(topic).values())

    def committed(self, group: str, topic: str) -> int:
        """The number of such a topic's records that a group is done with."""
        answers = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=TIMEOUT)
        return sum(max(p.offset, 0) for p in answers[group].result().topic_partitions if p.topic == topic)


class Reader:
    """Reads a topic from its start, as a read_committed consumer sees it."""

    def __init__(self, kafka: Kafka, topic: str) -> None:
        self.kafka, self.topic = kafka, topic
        self._reached = dict.fromkeys(kafka.ends(topic), 0)
        self.consumer = Consumer(
            {
                **client_settings(kafka.brokers),
                "group.id": f"reader-{uuid.uuid4()}",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
                "fetch.queue.backoff.ms": 5,
            }
        )
        self.consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in self._reached])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.consumer.close()

    def next(self) -> Message:
        """The next record, as soon as it is visible."""
        while True:
            message = self.consumer.poll(TIMEOUT)
            require(message is not None, f"nothing reached {self.topic} in {TIMEOUT} s")
            if message is not None and self._is_record(message):
                return message

    def to_end(self) -> Iterator[Message]:
        """The records not yet read. Waits for open transactions to end, which would hide later ones."""
        ends, heard = self.kafka.ends(self.topic), time.monotonic()
        while any(self._reached[partition] < end for partition, end in ends.items()):
            messages = self.consumer.consume(10_000, 0.05)
            heard = time.monotonic() if messages else heard
            require(time.monotonic() - heard < TIMEOUT, f"reading {self.topic} stalled at {self._reached} of {ends}")
            yield from filter(self._is_record, messages)

    def _is_record(self, message: Message) -> bool:
        error = message.error()
        if error is None:
            return True
        require(error.code() == KafkaError._PARTITION_EOF, f"reading {self.topic}: {error}")
        self._reached[message.partition() or 0] = message.offset() or 0
        return False


def event_id(record: Message) -> str:
    found = dict(record.headers() or []).get("ce_id")
    assert isinstance(found, bytes), f"a record in {record.topic()} has no ce_id header"
    return found.decode()
