"""hook's roles, run as a user would run them: one binary, set up through the environment."""

import http.client
import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Self

from harness.kafka import Kafka
from harness.outcome import Failure, require, scratch, wait_for
from harness.paths import ROOT
from harness.ports import free_port
from harness.process import Process
from harness.webhooks import SECRET, Sender


@cache
def binary() -> str:
    """HOOK_BIN, or else a release build of this checkout."""
    if chosen := os.environ.get("HOOK_BIN"):
        require(Path(chosen).is_file(), f"HOOK_BIN names no file: {chosen}")
        return str(Path(chosen).resolve())
    built = subprocess.run(["cargo", "build", "--release", "--locked", "--bin", "hook"], cwd=ROOT)
    require(built.returncode == 0, "hook did not build")
    return str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "hook")


class Role(Process):
    """One replica. `port` takes webhooks or serves the API if the role does, and is otherwise for operations."""

    def __init__(self, role: str, home: Path, env: dict[str, str]) -> None:
        self.role, self.data_dir, self.ops_port = role, home, free_port()
        port = free_port() if role in ("serve", "run", "dev", "admin") else self.ops_port
        own = {"HOOK_DATA_DIR": str(home), "HOOK_OPS_LISTEN": f"127.0.0.1:{self.ops_port}"}
        if role in ("serve", "run", "dev"):
            own["HOOK_SERVE__LISTEN"] = f"127.0.0.1:{port}"
        own["HOOK_ADMIN__LISTEN"] = f"127.0.0.1:{port if role == 'admin' else 0}"
        super().__init__([binary(), role], env | own, home.with_suffix(".log"), port)

    def await_ready(self, timeout: float = 60) -> None:
        self.wait_for(f"{self.name} to be ready", lambda: self._get("/readyz") is not None, timeout)

    def metric(self, name: str, label: str = "") -> float:
        """The sum of a metric's series, or of those with a label such as `outcome="relayed"`."""
        samples = [line.rpartition(" ") for line in (self._get("/metrics") or "").splitlines()]
        family = [(series, value) for series, _, value in samples if series.partition("{")[0] == name]
        require(bool(family), f"{self.name} has no metric {name}")
        return sum(float(value) for series, value in family if label in series)

    def await_empty_spool(self, timeout: float) -> float:
        return self.wait_for(f"{self.name}'s spool to drain", lambda: self.metric("hook_spool_records") == 0, timeout)

    def _get(self, path: str) -> str | None:
        with closing(http.client.HTTPConnection("127.0.0.1", self.ops_port, timeout=10)) as connection:
            try:
                connection.request("GET", path)
                reply = connection.getresponse()
            except ConnectionRefusedError:
                return None
            return reply.read().decode() if reply.status == 200 else None


class Deployment:
    """Replicas that share settings and a topic prefix. As a context manager, it owns the topics."""

    def __init__(self, kafka: Kafka, directory: Path, sources: tuple[str, ...] = ("github",), **settings: str) -> None:
        self.kafka, self.sources = kafka, sources
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self.core = self.topic("core")
        self.directory = directory / self.prefix
        self.directory.mkdir()
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("HOOK_", "HMAC_SECRET_"))},
            **{f"HMAC_SECRET_{source.upper()}": SECRET for source in sources},
            "KAFKA_BROKERS": kafka.brokers,
            "HOOK_KAFKA__TOPIC_PREFIX": self.prefix,
            **settings,
        }

    def __enter__(self) -> Self:
        self.create_topics()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        # After a failure the topics are evidence, and Kafka may be down.
        if error is None:
            self.kafka.delete_topics(self.topic(""))

    def create_topics(self) -> None:
        done = subprocess.run([binary(), "topics"], env=self.env, cwd=self.directory, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(f"hook topics failed:\n{done.stderr}")
        for name in (*self.sources, "core"):
            self.kafka.ends(self.topic(name))

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def role(self, role: str, name: str = "") -> Role:
        return Role(role, self.directory / (name or role), self.env)

    def stored(self) -> int:
        """The number of records in the source topics."""
        return sum(self.kafka.stored(self.topic(source)) for source in self.sources)

    def relayed(self) -> int:
        """The number of those records that the relays are done with."""
        return sum(self.kafka.committed(self.topic(f"relay.{self.core}"), self.topic(s)) for s in self.sources)

    def await_relayed(self, timeout: float) -> float:
        """Wait for the relays to finish what is stored now, and return the seconds that it took."""
        stored = self.stored()
        return wait_for(f"{stored} records to be relayed", lambda: self.relayed() >= stored, timeout, interval=0.02)


@contextmanager
def pipeline(name: str) -> Iterator[tuple[Deployment, Role, Sender]]:
    """One `serve` and one relay on the Kafka at KAFKA_BROKERS, and a sender that posts to them."""
    with (
        scratch(name) as directory,
        Deployment(Kafka(os.environ["KAFKA_BROKERS"]), directory) as hook,
        hook.role("serve") as serve,
        hook.role("relay"),
        Sender(serve.port) as sender,
    ):
        yield hook, serve, sender
