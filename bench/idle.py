"""The CPU and memory of hook run with every source enabled and nothing to do."""

import time

from bench import samples
from bench.rig import Rig
from bench.table import Table

SETTLE = 5


def run(rig: Rig) -> None:
    with rig.deployment() as hook:
        secrets, requests = samples.capture(hook.directory)
        hook.env |= secrets
        hook.create_topics()
        with hook.role("run") as process:
            process.wait_for("the relay to work", lambda: "relay is working" in process.log.read_text())
            time.sleep(SETTLE)
            cpu, seconds = process.cpu_seconds(), 4 * rig.seconds
            time.sleep(seconds)
            share = (process.cpu_seconds() - cpu) / seconds * 100
            Table("sources", "% of a core", "peak MiB").row(str(len(requests)), share, process.peak_mib())
