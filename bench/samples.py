"""A working secret and a signed request for every provider, from hook dev and hook send."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from harness.hook import binary
from harness.ports import free_port
from harness.process import Process
from harness.webhooks import Webhook

# Some schemes sign the URL, so it must be the same for sender and gateway.
PUBLIC_URL = {"HOOK_PUBLIC_URL": "https://hooks.example.com"}


def capture(directory: Path) -> tuple[dict[str, str], list[Webhook]]:
    """The variables that enable every source, and one request for each."""
    captured: list[Webhook] = []

    class Capture(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            headers = {name: value for name, value in self.headers.items() if name not in ("host", "content-length")}
            body = self.rfile.read(int(self.headers["content-length"]))
            captured.append(Webhook(self.path.removeprefix("/webhook/"), headers, body))
            self.send_response_only(204)
            self.end_headers()

    port = free_port()
    env = PUBLIC_URL | {
        "HOME": str(directory),
        "HOOK_SERVE__LISTEN": f"127.0.0.1:{port}",
        "HOOK_OPS_LISTEN": "127.0.0.1:0",
        "HOOK_ADMIN__LISTEN": "127.0.0.1:0",
    }
    session = directory / ".hook" / "dev" / "session.json"
    with (
        Process([binary(), "dev"], env, directory / "dev.log", port) as dev,
        HTTPServer(("127.0.0.1", 0), Capture) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        dev.wait_for("hook dev to announce itself", session.exists)
        # Beside the sources' secrets stand private keys, verify tokens and hook's own key.
        known = json.loads(session.read_text())["secrets"]
        secrets = {name: text for name, text in known.items() if re.fullmatch("[a-z0-9-]+", name)}
        server.timeout = 30
        for source in secrets:
            pool.submit(server.handle_request)
            send = [binary(), "send", source, "--url", f"http://127.0.0.1:{server.server_port}"]
            subprocess.run(send, env=env, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return PUBLIC_URL | {f"HMAC_SECRET_{source.upper()}": secret for source, secret in secrets.items()}, captured
