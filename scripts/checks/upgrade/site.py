"""The deployment that a release leaves behind, and that a later one takes over."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from harness import admin, endpoints, webhooks
from harness.cluster import Cluster
from harness.hook import Deployment, Role, binary
from harness.kafka import Kafka
from harness.outcome import require

RELEASES = Path(__file__).parent / "releases"
# Enough ids of one entity to fill a chunk of dedup state and start a tail.
BULK = 1030
# So that the archives never grow too old.
FOR_EVER = "36000d"
SETTINGS = {
    "HOOK_ADMIN__TOKEN": admin.TOKEN,
    "HOOK_DELIVER__ALLOW_NETWORKS": "127.0.0.0/8",
    "HOOK_KAFKA__RETENTION": FOR_EVER,
    "HOOK_KAFKA__TOPIC_PREFIX": "webhooks",
    "HOOK_RELAY__DEDUP_WINDOW": FOR_EVER,
    "HOOK_SECRET_KEY": "the key of the archived releases",
    "HOOK_SOURCES__COOLED__COOLDOWN": "1m",
    "HOOK_SOURCES__COOLED__PROVIDER": "github",
}


class Request(NamedTuple):
    headers: dict[str, str]
    body: bytes


class Service(BaseHTTPRequestHandler):
    """Answers with the status that the path names."""

    accepted: ClassVar[list[Request]] = []

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers["content-length"])), int(self.path[1:])
        if status == 200:
            self.accepted.append(Request({name.lower(): value for name, value in self.headers.items()}, body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, format: str, *_: object) -> None:
        pass


def event(name: str, action: str = "edited", source: str = "github") -> webhooks.Webhook:
    body = f'{{"action": "{action}", "repository": {{"id": 1}}, "issue": {{"number": 1}}, "é": 1.10}}'
    return webhooks.github(name, "issues", body.encode())._replace(source=source)


def post(serve: Role, webhook: webhooks.Webhook) -> str:
    with webhooks.Sender(serve.port) as sender:
        return sender.post(webhook)


class Site(Deployment):
    """Stored state names its topics, so the prefix is fixed and the cluster its own."""

    def __init__(self, cluster: Cluster, directory: Path, service: str) -> None:
        in_file = endpoints.settings("file", f"{service}/204", events="cooled:*")
        super().__init__(Kafka(cluster.brokers), directory, ("github", "cooled"), **SETTINGS, **in_file)
        self.cluster, self.service = cluster, service
        self.prefix, self.core = "webhooks", "webhooks.core"

    def command(self, *arguments: str, through: Role | None = None) -> Any:
        """The JSON that it prints, if any."""
        remote = ["--admin-url", f"http://127.0.0.1:{through.port}"] if through else []
        command = [binary(), *arguments, "--json", *remote]
        done = subprocess.run(command, env=self.env, cwd=self.directory, capture_output=True, text=True, timeout=90)
        require(done.returncode == 0, f"hook {' '.join(arguments)}: {done.stdout}{done.stderr}")
        return json.loads(done.stdout or "null")


@contextmanager
def empty_site(directory: Path) -> Iterator[Site]:
    with Cluster(directory / "kafka") as cluster, ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        try:
            yield Site(cluster, directory, f"http://127.0.0.1:{service.server_port}")
        finally:
            service.shutdown()
