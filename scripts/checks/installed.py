"""A copy of HOOK_BIN, alone in an empty directory, does all that the README's first screen promises."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

from harness.hook import binary
from harness.outcome import require, scratch
from harness.ports import free_port
from harness.process import Process

TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml", "": "text/html"}
# What a page links to, and what a module imports.
REFERENCE = re.compile(r"""(?:href=|src=|from |import\()["']([\w./-]+\.(?:css|js|svg))["']""")


class Install:
    def __init__(self, directory: Path) -> None:
        self.binary = str(shutil.copy(binary(), directory / "hook"))
        self.home = directory / "empty"
        self.home.mkdir()
        self.env = {"HOME": str(self.home)}

    def run(self, *arguments: str) -> str:
        command = [self.binary, *arguments]
        done = subprocess.run(command, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=60)
        require(done.returncode == 0, f"hook {' '.join(arguments)}: {done.stdout}{done.stderr}")
        return done.stdout

    def dev(self) -> Process:
        """Only `dev` is told its ports; the commands beside it must find them."""
        port = free_port()
        ports = {
            "HOOK_ADMIN__LISTEN": f"127.0.0.1:{port}",
            "HOOK_OPS_LISTEN": "127.0.0.1:0",
            "HOOK_SERVE__LISTEN": "127.0.0.1:0",
        }
        return Process([self.binary, "dev"], self.env | ports, self.home / "dev.log", port)


def fetch(url: str, token: str = "") -> tuple[str, str]:
    """The content type and text of a reply, which must be a 2xx."""
    opener = build_opener(ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")] if token else []
    with opener.open(url, timeout=30) as reply:
        return reply.headers.get_content_type(), reply.read().decode()


def crawl(page: str) -> set[str]:
    """The page, and every file that a browser would load for it."""
    found, waiting = {page}, [page]
    while waiting:
        url = waiting.pop()
        content_type, text = fetch(url)
        wanted = TYPES[Path(url.removeprefix(page)).suffix]
        require(content_type == wanted and bool(text), f"{url} is {len(text)} characters of {content_type}")
        new = {urljoin(url, reference) for reference in REFERENCE.findall(text)} - found
        found |= new
        waiting += new
    return found


def main() -> None:
    with scratch("installed") as directory:
        hook = Install(directory)
        hook.run("init")
        for name in ("hook.toml", ".env"):
            require("#" in (hook.home / name).read_text(), f"init wrote no comment in {name}")

        with hook.dev() as dev:
            dev.wait_for("the console's link", lambda: "#token=" in dev.log.read_text())
            [(page, token)] = re.findall(r"(http\S+)#token=(\S+)", dev.log.read_text())
            [sent] = re.findall(r"evt_\w+", hook.run("send", "github"))
            dev.wait_for("tail to show the event", lambda: sent in hook.run("tail", "--no-follow"))

            def listed() -> list[tuple[str, str]]:
                events = json.loads(fetch(f"{page}api/v1/events", token)[1])["items"]
                return [(event["id"], event["status"]) for event in events]

            dev.wait_for("the API to list the event", lambda: listed() == [(sent, "relayed")])
            files = crawl(page)
            require(f"{page}views/events.js" in files, f"the console's modules were not followed: {files}")
            dev.terminate()
        print(f"init, dev, send, tail, the API and the console's {len(files)} files work")


if __name__ == "__main__":
    main()
