"""A Kafka cluster of the run's own, through scripts/kafka."""

import os
import subprocess
from pathlib import Path
from typing import Self

from harness.outcome import require
from harness.paths import ROOT

SCRIPT = ROOT / "scripts" / "kafka"


class Cluster:
    def __init__(self, directory: Path, nodes: int = 1, **variables: str) -> None:
        self.directory, self.nodes, self.env = directory, nodes, os.environ | variables

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self.directory / "brokers").exists():
            self.kill()

    @property
    def brokers(self) -> str:
        return (self.directory / "brokers").read_text().strip()

    def start(self) -> None:
        """Start every node that is not running, and wait for it."""
        self._run("start", "--nodes", str(self.nodes))

    def stop(self) -> None:
        self._run("stop")

    def kill(self, node: int | None = None) -> None:
        self._run("kill", *(["--node", str(node)] if node else []))

    def _run(self, action: str, *options: str) -> None:
        done = subprocess.run([SCRIPT, action, self.directory, *options], env=self.env, stdout=subprocess.DEVNULL)
        require(done.returncode == 0, f"scripts/kafka {action} failed")
