"""Reads hook's events straight from Kafka."""

import json
import os
import signal

from confluent_kafka import Consumer

consumer = Consumer(
    {
        "bootstrap.servers": os.environ.get("KAFKA_BROKERS", "127.0.0.1:9092"),
        "group.id": os.environ.get("GROUP", "example"),
        # Otherwise it would also see the copies of aborted transactions.
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        # An offset is stored only after the work, so a crash repeats an event and never skips one.
        "enable.auto.offset.store": False,
    }
)
consumer.subscribe([os.environ.get("TOPIC", "webhooks.core")])
signal.signal(signal.SIGTERM, signal.default_int_handler)

try:
    while True:
        record = consumer.poll(1)
        if record is None:
            continue
        if error := record.error():
            print("Kafka:", error, flush=True)
            continue
        event = json.loads(record.value() or b"")
        print("handled", event["id"], repr(event["type"]), flush=True)
        consumer.store_offsets(record)
except KeyboardInterrupt:
    consumer.close()
