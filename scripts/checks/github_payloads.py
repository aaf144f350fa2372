"""Real GitHub payloads go through serve and relay, and kcat finds each in core once, byte for byte."""

import json
import os
import subprocess
from collections.abc import Iterator

from harness import payloads, webhooks
from harness.hook import Deployment
from harness.kafka import Kafka
from harness.outcome import require, scratch, wait_for

PAYLOADS = 329


def read_with_kcat(brokers: str, topic: str) -> list[bytes]:
    command = ["kcat", "-C", "-b", brokers, "-t", topic, "-e", "-q", "-X", "isolation.level=read_committed"]
    output = subprocess.check_output([*command, "-f", "%S %s"], timeout=60)

    def values(at: int = 0) -> Iterator[bytes]:
        while at < len(output):
            start = output.index(b" ", at) + 1
            at = start + int(output[at:start])
            yield output[start:at]

    return list(values())


def main() -> None:
    kafka = Kafka(os.environ["KAFKA_BROKERS"])
    with (
        scratch("payloads") as directory,
        Deployment(kafka, directory) as hook,
        hook.role("serve") as serve,
        hook.role("relay"),
        webhooks.Sender(serve.port) as sender,
    ):
        sent = {
            sender.post(webhooks.github(f"delivery-{number}", event, body)): body
            for number, (event, body) in enumerate(payloads.github())
        }
        require(len(sent) == PAYLOADS, f"{len(sent)} distinct ids were answered, not {PAYLOADS}")

        serve.await_empty_spool(60)
        hook.await_relayed(60)
        wait_for("core to show every event", lambda: len(read_with_kcat(kafka.brokers, hook.core)) >= len(sent))

        envelopes = [(json.loads(value)["id"], value) for value in read_with_kcat(kafka.brokers, hook.core)]
        require(sorted(event for event, _ in envelopes) == sorted(sent), "core does not hold each answered id once")
        altered = [event for event, value in envelopes if not value.endswith(b'"data":' + sent[event] + b"}")]
        require(not altered, f"the data of {len(altered)} events differs from the body sent: {altered[:3]}")
        print(f"{len(envelopes)} payloads are in core once each, byte for byte")


if __name__ == "__main__":
    main()
