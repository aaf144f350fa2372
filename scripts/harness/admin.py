"""The admin API, over one connection."""

import http.client
import json
from typing import Any
from urllib.parse import urlencode

from harness.outcome import require

TOKEN = "the-harness-admin-token"


class Api:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def get(self, path: str, **query: str) -> Any:
        self._connection.request(
            "GET", f"/api/v1/{path}?{urlencode(query)}", headers={"Authorization": f"Bearer {TOKEN}"}
        )
        reply = self._connection.getresponse()
        body = reply.read()
        require(reply.status == 200, f"{path} was answered {reply.status} {body!r}")
        return json.loads(body)

    def indexed(self) -> int:
        """The number of source records in the index."""
        return sum(kind["count"] for kind in self.get("catalog"))
