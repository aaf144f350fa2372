"""A whole cluster's topics and committed offsets as JSON, and back, with every record at its old offset."""

import io
import itertools
import uuid
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, Message, Producer, TopicPartition
from confluent_kafka.admin import ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from harness.kafka import TIMEOUT, Kafka, Reader, client_settings
from harness.outcome import require

Json = dict[str, Any]
# The type of a key in __consumer_offsets, and the version from which its value has compact strings.
OFFSET_COMMIT, FLEXIBLE = 1, 4


def _text(data: str | bytes | None) -> str | None:
    return data.decode("latin-1") if isinstance(data, bytes) else data


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def _record(message: Message) -> Json:
    headers = [(name, _text(value)) for name, value in dict(message.headers() or []).items()]
    place = {"partition": message.partition(), "offset": message.offset()}
    return place | {"key": _text(message.key()), "value": _text(message.value()), "headers": headers}


def _topic(kafka: Kafka, name: str) -> Json:
    [described] = kafka.admin.describe_configs([ConfigResource(ResourceType.TOPIC, name)]).values()
    with Reader(kafka, name) as reader:
        return {
            "config": {key: entry.value for key, entry in described.result().items() if not entry.is_default},
            "ends": [end for _, end in sorted(kafka.ends(name).items())],
            "records": [_record(message) for message in reader.to_end()],
        }


def _commits(kafka: Kafka) -> Json:
    """Read from Kafka's own topic, since the Python client reads past the end of an offset's metadata."""
    latest: dict[tuple[str, str, int], tuple[int, str]] = {}
    with Reader(kafka, "__consumer_offsets") as reader:
        for message in reader.to_end():
            key, value = io.BytesIO(message.key() or b""), io.BytesIO(message.value() or b"")
            if _number(key, 2) != OFFSET_COMMIT or not message.value():
                continue
            group, topic = (key.read(_number(key, 2)).decode() for _ in range(2))
            version, offset, _epoch = _number(value, 2), _number(value, 8), _number(value, 4)
            length = _number(value, 2) if version < FLEXIBLE else _number(value, 1) - 1
            latest[group, topic, _number(key, 4)] = offset, value.read(length).decode()
    groups: Json = {}
    for (group, topic, partition), commit in latest.items():
        groups.setdefault(group, []).append((topic, partition, *commit))
    return groups


def _number(stream: io.BytesIO, size: int) -> int:
    return int.from_bytes(stream.read(size))


def dump(kafka: Kafka, prefix: str) -> Json:
    return {"topics": {name: _topic(kafka, name) for name in kafka.topics(prefix)}, "groups": _commits(kafka)}


def expire(kafka: Kafka, topic: str, partition: int, before: int) -> None:
    """Does what retention would."""
    for deleted in kafka.admin.delete_records([TopicPartition(topic, partition, before)]).values():
        deleted.result()


class _Writer:
    def __init__(self, kafka: Kafka) -> None:
        self.kafka = kafka
        self.plain = Producer(client_settings(kafka.brokers) | {"enable.idempotence": True})
        self.transactional = Producer(client_settings(kafka.brokers) | {"transactional.id": str(uuid.uuid4())})
        self.transactional.init_transactions(TIMEOUT)

    def fill(self, topic: str, partition: int, records: list[Json], end: int) -> None:
        if start := records[0]["offset"] if records else end:
            self._write(topic, partition, [{"key": None, "value": "", "headers": []}] * start, self.plain)
            expire(self.kafka, topic, partition, start)
        # The offset that is missing after a run of records was their transaction's marker.
        for _, numbered in itertools.groupby(enumerate(records), lambda pair: pair[1]["offset"] - pair[0]):
            run = [record for _, record in numbered]
            if run[-1]["offset"] + 1 == end:
                self._write(topic, partition, run, self.plain)
            else:
                self.transactional.begin_transaction()
                self._write(topic, partition, run, self.transactional)
                self.transactional.commit_transaction(TIMEOUT)

    def _write(self, topic: str, partition: int, records: list[Json], producer: Producer) -> None:
        for record in records:
            headers: Any = [(name, _bytes(value)) for name, value in record["headers"]]
            producer.produce(topic, _bytes(record["value"]), _bytes(record["key"]), partition, headers=headers)
        require(producer.flush(TIMEOUT) == 0, f"{topic} took too long to fill")


def restore(kafka: Kafka, dumped: Json) -> None:
    topics = dumped["topics"]
    wanted = [NewTopic(name, len(topic["ends"]), config=topic["config"]) for name, topic in topics.items()]
    for created in kafka.admin.create_topics(wanted).values():
        created.result()
    writer = _Writer(kafka)
    for name, topic in topics.items():
        kafka.ends(name)
        for partition, end in enumerate(topic["ends"]):
            writer.fill(name, partition, [r for r in topic["records"] if r["partition"] == partition], end)
    for name, topic in topics.items():
        with Reader(kafka, name) as reader:
            found = sorted((message.partition(), message.offset()) for message in reader.to_end())
        require(found == sorted((r["partition"], r["offset"]) for r in topic["records"]), f"{name}'s offsets moved")
    for group, offsets in dumped["groups"].items():
        places = [TopicPartition(topic, number, offset, metadata) for topic, number, offset, metadata in offsets]
        kafka.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, places)])[group].result()
