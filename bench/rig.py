"""What every section is given: a Kafka, the options, and a way to put a gateway under load."""

import json
import statistics
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness import payloads, webhooks
from harness.cluster import Cluster
from harness.hook import Deployment
from harness.kafka import Kafka, Reader
from harness.outcome import require, wait_for

HERE = Path(__file__).parent
# Events a second, wherever a section holds the rate fixed.
PACE = 2000


class Load(NamedTuple):
    replies: int
    per_second: float
    p99_ms: float


@dataclass(frozen=True)
class Rig:
    directory: Path
    cluster: Cluster
    kafka: Kafka
    build_dir: Path
    sets: list[str]
    rounds: int
    seconds: int
    connections: int
    samples: int
    ids: int
    events: int
    pending: int
    chart: Path | None

    def deployment(self, **settings: str) -> Deployment:
        return Deployment(self.kafka, self.directory, ("github",), **settings)

    def load(self, port: int, payload_set: str, seconds: int | None = None) -> Load:
        """Post distinct events as fast as the gateway answers. Every reply must be a 2xx."""
        return self._wrk(port, seconds or self.seconds, "load.lua", self._requests(payload_set), uuid.uuid4().hex)

    def load_with(self, port: int, requests: Sequence[bytes], seconds: int) -> Load:
        """The same, with these requests over and over."""
        path = self.directory / f"requests-{port}.raw"
        path.write_bytes(b"".join(b"%d\n%s" % (len(request), request) for request in requests))
        return self._wrk(port, seconds, "raw.lua", path)

    def _wrk(self, port: int, seconds: int, script: str, *arguments: str | Path) -> Load:
        command = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=10s", f"-s{HERE / script}"]
        output = subprocess.check_output([*command, f"http://127.0.0.1:{port}", "--", *arguments])
        run = json.loads(output.splitlines()[-1])
        require(run["replies"] > 0 and not run["failed"], f"{run['failed']} of {run['replies']} requests failed")
        return Load(run["replies"], run["replies"] / run["seconds"], run["p99_ms"])

    def requests(self, name: str, payload_set: str, count: int) -> list[bytes]:
        """Distinct events, whose delivery ids are `<name>-<position>`."""
        events = payloads.SETS[payload_set]()
        return [webhooks.github(f"{name}-{n}", *events[n % len(events)]).on_the_wire() for n in range(count)]

    def warm_up(self, port: int, payload_set: str) -> Load:
        return self.load(port, payload_set, min(self.seconds, 2))

    def _requests(self, payload_set: str) -> Path:
        path = self.directory / f"{payload_set}.tsv"
        if not path.exists():
            events = payloads.SETS[payload_set]()
            path.write_bytes(
                b"".join(f"{e}\t{webhooks.signature(body)}\t".encode() + body + b"\n" for e, body in events)
            )
        return path


def settle(hook: Deployment, at_least: int) -> int:
    """The number of records stored, once the requests that wrk left unanswered have landed too."""
    counts = [-1]

    def settled() -> bool:
        counts.append(hook.stored())
        return at_least <= counts[-1] == counts[-2]

    wait_for(f"Kafka to hold a record for each of {at_least} replies", settled, interval=0.1)
    return counts[-1]


def count_committed(kafka: Kafka, topic: str) -> int:
    with Reader(kafka, topic) as reader:
        return sum(1 for _ in reader.to_end())


def require_relayed(hook: Deployment, replies: int) -> None:
    """Every record is in core or recorded as a copy, which a write that timed out may leave."""
    stored = hook.stored()
    core, copies = (count_committed(hook.kafka, hook.topic(name)) for name in ("core", "sys.outcomes"))
    require(
        core >= replies and core + copies == stored,
        f"{replies} replies and {stored} records stored, but {core} events in core and {copies} outcomes",
    )


def medians(rounds: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def median_ratio(rounds: Iterable[tuple[float, float]]) -> float:
    """Each round's two figures were taken side by side, so a host whose speed drifts cancels out."""
    return statistics.median(figure / yardstick for figure, yardstick in rounds)


def median_and_p99(samples: Sequence[float]) -> tuple[float, float]:
    return statistics.median(samples), statistics.quantiles(samples, n=100, method="inclusive")[-1]
