"""The admin API, over one connection."""

import http.client
import json
from typing import Any
from urllib.parse import urlencode

from harness.outcome import Failure

TOKEN = "the-harness-admin-token"


class Api:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def close(self) -> None:
        self._connection.close()

    def open(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        """A successful reply, with its body unread."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        self._connection.request(
            method, f"/api/v1/{path}", None if body is None else json.dumps(body).encode(), headers
        )
        reply = self._connection.getresponse()
        if reply.status not in (200, 204):
            raise Failure(f"{method} {path} was answered {reply.status} {reply.read()!r}")
        return reply

    def call(self, method: str, path: str, body: object = None) -> bytes:
        return self.open(method, path, body).read()

    def get(self, path: str, **query: str) -> Any:
        return json.loads(self.call("GET", f"{path}?{urlencode(query)}"))

    def indexed(self) -> int:
        """The number of source records in the index."""
        return sum(kind["count"] for kind in self.get("catalog"))
