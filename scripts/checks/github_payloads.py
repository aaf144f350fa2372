"""Real GitHub payloads go through serve and relay, and kcat finds each in core once, byte for byte."""

import json
import subprocess
from collections.abc import Iterator

from harness import payloads, webhooks
from harness.hook import Deployment, pipeline
from harness.outcome import require, wait_for

PAYLOADS = 329


def read_core_with_kcat(hook: Deployment) -> list[bytes]:
    command = ["kcat", "-C", "-b", hook.kafka.brokers, "-t", hook.core, "-e", "-q"]
    output = subprocess.check_output([*command, "-X", "isolation.level=read_committed", "-f", "%S %s"], timeout=60)

    def values(at: int = 0) -> Iterator[bytes]:
        while at < len(output):
            start = output.index(b" ", at) + 1
            at = start + int(output[at:start])
            yield output[start:at]

    return list(values())


def main() -> None:
    with pipeline("payloads") as (hook, serve, sender):
        sent = {
            sender.post(webhooks.github(f"delivery-{number}", event, body)): body
            for number, (event, body) in enumerate(payloads.github())
        }
        require(len(sent) == PAYLOADS, f"{len(sent)} distinct ids were answered, not {PAYLOADS}")

        serve.await_empty_spool(60)
        hook.await_relayed(60)
        wait_for("core to show every event", lambda: len(read_core_with_kcat(hook)) >= len(sent))

        envelopes = [(json.loads(value)["id"], value) for value in read_core_with_kcat(hook)]
        require(sorted(event for event, _ in envelopes) == sorted(sent), "core does not hold each answered id once")
        altered = [event for event, value in envelopes if not value.endswith(b'"data":' + sent[event] + b"}")]
        require(not altered, f"the data of {len(altered)} events differs from the body sent: {altered[:3]}")
        print(f"{len(envelopes)} payloads are in core once each, byte for byte")


if __name__ == "__main__":
    main()
