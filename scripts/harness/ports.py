"""Free loopback ports. As a script, prints as many as its argument says."""

import random
import socket
import sys

# Below the ephemeral range, so that no outgoing connection takes a port while its server is down.
_candidates = iter(random.sample(range(10_000, 32_000), 22_000))


def free_port() -> int:
    for port in _candidates:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise OSError("no free port on 127.0.0.1")


if __name__ == "__main__":
    print(*(free_port() for _ in range(int(sys.argv[1]))))
