"""The two gateways that hook is measured against. Their sources stay as they are, or the ratios mean nothing."""

import subprocess
from pathlib import Path

from bench.rig import HERE
from harness.hook import Deployment
from harness.outcome import require
from harness.ports import free_port
from harness.process import Process


def build(directory: Path) -> dict[str, Path]:
    """Build both, and return each binary by name. The reference comes first."""
    peer = directory / "go-peer"
    commands = {
        "reference": ["cargo", "build", "--release", "--locked", "--target-dir", str(directory)],
        "go-peer": ["go", "build", "-buildvcs=false", "-o", str(peer)],
    }
    binaries = {"reference": directory / "release" / "reference", "go-peer": peer}
    for name, command in commands.items():
        # They never change, so a binary that exists is up to date.
        if not binaries[name].exists():
            require(subprocess.run(command, cwd=HERE / name).returncode == 0, f"{name} did not build")
    return binaries


def with_hook(directory: Path) -> dict[str, Path | None]:
    return {**build(directory), "hook": None}


def gateway(binary: Path | None, hook: Deployment) -> Process:
    """hook serve, or a yardstick that writes to the topic that hook would."""
    if binary is None:
        return hook.role("serve")
    port = free_port()
    env = hook.env | {"LISTEN": f"127.0.0.1:{port}", "TOPIC": hook.topic("github")}
    return Process([str(binary)], env, hook.directory / f"{binary.name}.log", port)
