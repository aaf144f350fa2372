"""Each example handles real deliveries once, and each receiver refuses a wrong signature."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import endpoints, payloads, webhooks
from harness.hook import Deployment, binary
from harness.kafka import Kafka, Reader
from harness.outcome import require, scratch, wait_for
from harness.paths import ROOT
from harness.ports import free_port
from harness.process import Process

EXAMPLES = ROOT / "examples"
OTHER_SECRET = "whsec_YW5vdGhlciBzZWNyZXQgdGhhdCBubyByZWNlaXZlciBrbm93cw=="
EVENTS = [*payloads.github()[::20], ("issues", '{"action":"é 🎉",\r\n "z":1.10}'.encode())]


def receivers(directory: Path) -> list[Process]:
    install = ["npm", "install", "--silent", "--no-audit", "--no-fund"]
    require(subprocess.run(install, cwd=EXAMPLES / "node-receiver").returncode == 0, "npm install failed")
    commands = {
        "python": [sys.executable, str(EXAMPLES / "python-receiver/receiver.py")],
        "node": ["node", str(EXAMPLES / "node-receiver/receiver.js")],
        "go": [endpoints.build_go(EXAMPLES / "go-receiver", directory)],
    }
    ports = {name: free_port() for name in commands}
    env = os.environ | {"ENDPOINT_SECRET": endpoints.SECRET}
    return [Process(commands[n], env | {"PORT": str(port)}, directory / f"{n}.log", port) for n, port in ports.items()]


def handled(log: Path) -> list[str]:
    return sorted(line.split()[1] for line in log.read_text().splitlines() if line.startswith("handled "))


def settings_for(receiver: Process) -> dict[str, str]:
    """One endpoint in mid-rotation, whose right signature comes last, and one with a wrong secret."""
    url, name = f"http://127.0.0.1:{receiver.port}/", receiver.name.upper()
    secrets = {name: OTHER_SECRET, f"{name}_PREVIOUS": endpoints.SECRET, f"{name}_WRONG": OTHER_SECRET}
    # The Python example takes one request at a time.
    both = endpoints.settings(name, url, concurrency="2") | endpoints.settings(f"{name}_WRONG", url, concurrency="2")
    return both | {f"ENDPOINT_SECRET_{variable}": secret for variable, secret in secrets.items()}


def check_consumer(hook: Deployment, sent: list[str]) -> None:
    log = hook.directory / "consumer.log"
    with log.open("w") as output:
        env = hook.env | {"TOPIC": hook.core, "GROUP": hook.topic("example")}
        consumer = subprocess.Popen([sys.executable, EXAMPLES / "kafka-consumer/consumer.py"], env=env, stdout=output)
    try:
        wait_for("the consumer to read core", lambda: len(handled(log)) >= len(sent))
    finally:
        consumer.terminate()
    require(consumer.wait(30) == 0 and handled(log) == sent, "the consumer did not handle each event once")


def main() -> None:
    kafka = Kafka(os.environ["KAFKA_BROKERS"])
    with scratch("examples") as directory, ExitStack() as stack:
        running = [stack.enter_context(receiver) for receiver in receivers(directory)]
        hook = Deployment(kafka, directory)
        for receiver in running:
            hook.env |= settings_for(receiver)
        stack.enter_context(hook)
        deliver, _, serve = (stack.enter_context(hook.role(role)) for role in ("deliver", "relay", "serve"))
        deliver.await_ready()
        with webhooks.Sender(serve.port) as sender:
            sent = sorted(sender.post(webhooks.github(f"example-{n}", *event)) for n, event in enumerate(EVENTS))
        total = 2 * len(running) * len(sent)
        deliver.wait_for("every delivery", lambda: deliver.metric("hook_deliver_deliveries_total") == total)

        # The same events again. With --wait it fails unless each is answered 2xx.
        replay = [binary(), "replay", "--wait", "--endpoint", ",".join(receiver.name for receiver in running)]
        require(subprocess.run(replay, env=hook.env, cwd=directory, timeout=60).returncode == 0, "the replay failed")
        with Reader(kafka, hook.topic("sys.attempts")) as reader:
            attempts = [(r["endpoint"], r["attempt"]) for r in (json.loads(m.value() or b"") for m in reader.to_end())]
        for receiver in running:
            name = receiver.name
            for endpoint, expected in ((name, [204] * 2 * len(sent)), (f"{name}-wrong", [401] * len(sent))):
                statuses = [attempt["http_status"] for at, attempt in attempts if at == endpoint and attempt]
                require(statuses == expected, f"{endpoint} answered {statuses}")
            require(handled(receiver.log) == sent, f"{name} did not handle each event once")
        check_consumer(hook, sent)
        print(f"{len(running)} receivers and the consumer each handled {len(sent)} events once")


if __name__ == "__main__":
    main()
