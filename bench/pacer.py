"""An open-loop load: requests leave on a fixed schedule, whether or not earlier ones are answered."""

import select
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack

from harness.outcome import require

CONNECTIONS = 128


def post_paced(port: int, requests: Sequence[bytes], per_second: float) -> tuple[list[float], list[float]]:
    """When each request was due, and the milliseconds from then to its reply, so that a stall counts in full."""
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(CONNECTIONS)]
        start = time.perf_counter()
        due = [start + number / per_second for number in range(len(requests))]
        waiting: dict[socket.socket, int] = {}
        milliseconds, sent = [0.0] * len(requests), 0
        while sent < len(requests) or waiting:
            wait = due[sent] - time.perf_counter() if idle and sent < len(requests) else 10
            if wait <= 0:
                connection = idle.pop(0)
                connection.sendall(requests[sent])
                waiting[connection], sent = sent, sent + 1
                continue
            answered, _, _ = select.select(list(waiting), [], [], wait)
            require(bool(answered) or wait < 10, "no reply in 10 s")
            for connection in answered:
                # Each gateway writes its short reply in one piece.
                reply, number = connection.recv(4096), waiting.pop(connection)
                milliseconds[number] = (time.perf_counter() - due[number]) * 1e3
                require(reply.startswith(b"HTTP/1.1 200"), f"a request was answered {reply[:100]!r}")
                idle.append(connection)
        return due, milliseconds
