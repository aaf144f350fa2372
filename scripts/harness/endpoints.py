"""HTTP endpoints on loopback, and the settings that point hook at them."""

import http.client
import subprocess
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from harness.outcome import require
from harness.ports import free_port
from harness.process import Process

SECRET = "whsec_dGhlIHNlY3JldCBvZiB0aGUgaGFybmVzcyBlbmRwb2ludHM="


def settings(name: str, url: str, **options: str) -> dict[str, str]:
    table = {f"HOOK_ENDPOINTS__{name}__{key}".upper(): value for key, value in {"url": url, **options}.items()}
    return table | {f"ENDPOINT_SECRET_{name.upper()}": SECRET}


def build_go(source: Path, directory: Path) -> str:
    binary = directory / source.name
    built = subprocess.run(["go", "build", "-buildvcs=false", "-o", binary], cwd=source)
    require(built.returncode == 0, f"{source} did not build")
    return str(binary)


class Accepted(NamedTuple):
    endpoint: str
    event_id: str
    # Since the gateway received the event.
    milliseconds: float


class Receiver(Process):
    """Serves any number of endpoints, each `sound`, `flaky` or `hanging`."""

    def __init__(self, directory: Path) -> None:
        port, binary = free_port(), build_go(Path(__file__).parent / "receiver", directory)
        super().__init__([binary], {"PORT": str(port)}, directory / "receiver.log", port)

    def endpoint(self, name: str, temper: str, **options: str) -> dict[str, str]:
        return settings(name, f"http://127.0.0.1:{self.port}/{temper}/{name}", **options)

    def count(self) -> int:
        return int(self._get("/count"))

    def take(self) -> list[Accepted]:
        """The requests that were answered 2xx since the last call, in order."""
        lines = map(str.split, self._get("/take").splitlines())
        return [Accepted(endpoint, event_id, int(age) / 1e3) for endpoint, event_id, age in lines]

    def _get(self, path: str) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()
