"""Signed requests, as providers send them."""

import hmac
import http.client
import json
from typing import NamedTuple, Self

from harness.outcome import require

SECRET = "harness-secret"


class Webhook(NamedTuple):
    source: str
    headers: dict[str, str]
    body: bytes

    def on_the_wire(self) -> bytes:
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"POST /webhook/{self.source} HTTP/1.1\r\nHost: localhost\r\n{headers}"
        return f"{head}Content-Length: {len(self.body)}\r\n\r\n".encode() + self.body


def signature(body: bytes) -> str:
    return hmac.digest(SECRET.encode(), body, "sha256").hex()


def github(delivery: str, event: str, body: bytes) -> Webhook:
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Delivery": delivery,
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": f"sha256={signature(body)}",
    }
    return Webhook("github", headers, body)


def linear(delivery: str, body: bytes) -> Webhook:
    headers = {"Content-Type": "application/json", "Linear-Delivery": delivery, "Linear-Signature": signature(body)}
    return Webhook("linear", headers, body)


def answered_id(reply: bytes) -> str:
    [only] = json.loads(reply)["ids"]
    return str(only)


class Sender:
    """Posts one webhook at a time over one connection."""

    def __init__(self, port: int, timeout: float = 30) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def post(self, webhook: Webhook) -> str:
        """Return the id of the event, which must be answered 200."""
        self._connection.request("POST", f"/webhook/{webhook.source}", webhook.body, webhook.headers)
        reply = self._connection.getresponse()
        body = reply.read()
        require(reply.status == 200, f"{webhook.headers} was answered {reply.status} {body!r}")
        return answered_id(body)
