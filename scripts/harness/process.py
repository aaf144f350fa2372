"""A server that a run starts, signals and measures."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Self

from harness.outcome import Failure, require, wait_for

# hook promises to drain and exit within this many seconds of SIGTERM.
GRACE = 25


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """Can be started again after it ends. As a context manager, it runs until the block is left."""

    def __init__(self, command: list[str], env: dict[str, str], log: Path, port: int) -> None:
        self.command, self.env, self.log, self.port = command, env, log, port
        self.name = log.stem
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def child(self) -> subprocess.Popen[bytes]:
        assert self._child is not None, f"{self.name} was never started"
        return self._child

    def start(self) -> None:
        # Outside the repository, no developer's hook.toml or .env is picked up.
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command, env=self.env, cwd=self.log.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.wait_for(f"{self.name} to listen", lambda: listens(self.port))

    def wait_for(self, what: str, condition: Callable[[], bool], timeout: float = 60) -> float:
        """Wait for something that this process brings about, and fail at once if it dies."""

        def holds() -> bool:
            self.require_alive()
            return condition()

        return wait_for(what, holds, timeout, interval=0.02)

    def require_alive(self) -> None:
        status = self.child.poll()
        if status is not None:
            last_words = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
            raise Failure(f"{self.name} exited by itself with status {status}:\n{last_words}")

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def terminate(self) -> None:
        self.require_alive()
        self.child.send_signal(signal.SIGTERM)
        wait_for(f"{self.name} to exit after SIGTERM", lambda: self.child.poll() is not None, GRACE)
        require(self.child.returncode == 0, f"{self.name} answered SIGTERM with status {self.child.returncode}")

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        return int(Path(f"/proc/{self.child.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
