"""The official CloudEvents SDK reads the records of a source topic and of core."""

import json
from datetime import datetime

from cloudevents.core.bindings.kafka import KafkaMessage, from_binary_event
from confluent_kafka import Message

from harness import webhooks
from harness.hook import pipeline
from harness.kafka import Reader
from harness.outcome import require

BODIES = [{"action": "opened", "issue": {"number": 1}}, {"action": "geöffnet ✓"}, {"ref": "main"}]


def read(record: Message) -> tuple[str, object]:
    """The event's id and the provider's body, once the SDK's attributes agree with the envelope."""
    headers = {name: value for name, value in dict(record.headers() or []).items() if isinstance(value, bytes)}
    event = from_binary_event(KafkaMessage(headers, record.key(), record.value() or b""))
    envelope = event.get_data()
    assert isinstance(envelope, dict), "the SDK did not take the value for JSON"
    found = (event.get_specversion(), event.get_id(), event.get_source(), event.get_type(), event.get_time())
    wanted = ("1.0", envelope["id"], "github", envelope["type"], datetime.fromisoformat(envelope["timestamp"]))
    require(found == wanted, f"the SDK read {found} in {record.topic()}, not {wanted}")
    return event.get_id(), envelope["data"]


def main() -> None:
    with pipeline("cloudevents") as (hook, _, sender):
        sent = {
            sender.post(webhooks.github(f"delivery-{number}", "issues", json.dumps(body).encode())): body
            for number, body in enumerate(BODIES)
        }
        for topic in (hook.topic("github"), hook.core):
            with Reader(hook.kafka, topic) as reader:
                events: dict[str, object] = {}
                while len(events) < len(sent):
                    events.update([read(reader.next())])
            require(events == sent, f"{topic} holds {events}, not {sent}")
        print(f"the SDK read {len(sent)} events in the source topic and in core")


if __name__ == "__main__":
    main()
