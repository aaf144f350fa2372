"""A new user's first hour with `hook dev`, in headless Chromium. A directory as the argument gets screenshots."""

import hmac
import json
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from playwright.sync_api import Page, expect, sync_playwright

from harness.hook import binary
from harness.outcome import require, scratch, wait_for
from harness.ports import free_port
from harness.process import Process

READ_TOKEN = "a-token-that-only-looks"
MARKUP = "<img src=x onerror=alert(1)>"
BIG = "123456789012345678901234567890"
VIEWS = ["Overview", "Events", "Rejections", "Sources", "Endpoints", "Dead letters", "Replays", "Catalog"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOP_SECRET = "the-secret-of-the-shop"
SHOP = """
[sources.shop]
type = "{body.FIELD}"
id = "{body.id}"
verify = { header = "X-Signature", signed = "{body}" }
"""


class Service(BaseHTTPRequestHandler):
    """The user's own, which is broken until it is mended."""

    status = 422
    accepted: tuple[str, ...] = ()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        status = Service.status
        if status == 200:
            Service.accepted += (self.headers["webhook-id"],)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"" if status == 200 else f"unknown customer {MARKUP}".encode())

    def log_message(self, format: str, *_: object) -> None:
        pass


class Dev(Process):
    def __init__(self, directory: Path, type_field: str) -> None:
        (directory / "hook.toml").write_text(SHOP.replace("FIELD", type_field))
        port, self.ingress = free_port(), free_port()
        env = {
            "HMAC_SECRET_SHOP": SHOP_SECRET,
            "HOME": str(directory),
            "HOOK_CONFIG": str(directory / "hook.toml"),
            "HOOK_ADMIN__LISTEN": f"127.0.0.1:{port}",
            "HOOK_ADMIN__READ_TOKEN": READ_TOKEN,
            "HOOK_OPS_LISTEN": "127.0.0.1:0",
            "HOOK_SERVE__LISTEN": f"127.0.0.1:{self.ingress}",
        }
        super().__init__([binary(), "dev"], env, directory / "dev.log", port)

    def link(self) -> str:
        start = f"http://127.0.0.1:{self.port}/#token="
        self.wait_for("the console's link", lambda: start in self.log.read_text())
        return start + self.log.read_text().partition(start)[2].split()[0]

    def send(self, source: str, *flags: str, body: str = "", succeeds: bool = True) -> None:
        command = [binary(), "send", source, *flags, *(["--file", "-"] if body else [])]
        done = subprocess.run(command, input=body, env=self.env, cwd=self.log.parent, capture_output=True, text=True)
        require((done.returncode == 0) == succeeds, f"{command}: {done.stdout}{done.stderr}")

    def unusable_order(self, order_id: str) -> None:
        body = json.dumps({"id": order_id, "kind": "order.paid"}).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Signature": hmac.digest(SHOP_SECRET.encode(), body, "sha256").hex(),
        }
        try:
            status = urlopen(Request(f"http://127.0.0.1:{self.ingress}/webhook/shop", body, headers)).status
        except HTTPError as error:
            status = error.code
        require(status == 400, f"the order got {status}")

    def invoice(self, provider_id: str) -> None:
        invoice = f'{{"id":"in_1","total":{BIG},"rate":1.10,"note":{json.dumps(MARKUP)}}}'
        self.send("stripe", body=f'{{"id":"{provider_id}","type":"invoice.paid","data":{{"object":{invoice}}}}}')


def visit(page: Page, view: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(view)


def click(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).last.click()


def a_wrong_secret_is_explained(page: Page, dev: Dev) -> None:
    expect(page.get_by_text("hook send github")).to_be_visible()
    require("token" not in page.url, "the token stays in the address bar")
    dev.send("github", "-H", f"X-Hub-Signature-256: sha256={'0' * 64}", succeeds=False)
    expect(page.get_by_text("the signature does not match the secret")).to_be_visible()
    page.get_by_role("link", name="See how to fix it").click()
    expect(page.get_by_role("row").last).to_contain_text("different secrets. Set HMAC_SECRET_GITHUB")
    page.get_by_role("link", name="github").click()
    expect(page.get_by_text(f"http://127.0.0.1:{dev.ingress}/webhook/github")).to_be_visible()


def an_endpoint_is_created(page: Page, port: int) -> None:
    visit(page, "Endpoints")
    click(page, "New endpoint")
    page.get_by_label("Name").fill("Billing")
    page.get_by_label("URL").fill(f"http://127.0.0.1:{port}/secret-path")
    page.get_by_label("Events").fill("stripe:*")
    click(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("lower-case")
    page.get_by_label("Name").fill("billing")
    click(page, "Create")
    expect(page.get_by_text("whsec_")).to_be_visible()
    click(page, "Close")
    click(page, "Send a test")
    expect(page.get_by_text("Test event: HTTP 422")).to_be_visible()
    require("secret-path" not in page.content(), "the URL's path is shown")


def a_failed_delivery_is_found(page: Page, dev: Dev) -> None:
    for provider_id in "evt_first", "evt_second", "evt_third":
        dev.invoice(provider_id)
    page.keyboard.press("/")
    page.keyboard.type("evt_second\n")
    expect(page.locator("tbody tr")).to_have_text([re.compile("invoice.paid.*evt_second.*failed")])
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Delivery to billing failed")).to_be_visible()
    expect(page.locator(".timeline")).to_contain_text(f"unknown customer {MARKUP}")
    for text in BIG, '"rate": 1.10', MARKUP:
        expect(page.locator(".json")).to_contain_text(text)
    expect(page.locator("main img")).to_have_count(0)


def it_is_replayed(page: Page) -> None:
    Service.status = 200
    click(page, "Replay to billing")
    expect(page.get_by_text("Delivered to billing (replay)")).to_be_visible()
    require(Service.accepted == (page.url.rpartition("/")[2],), f"the service got {Service.accepted}")


def the_rest_are_replayed_at_once(page: Page) -> None:
    visit(page, "Dead letters")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody")).to_contain_text("evt_third")
    click(page, "Replay all…")
    expect(page.get_by_text("This sends 2 events to billing.")).to_be_visible()
    click(page, "Replay")
    expect(page.get_by_text("2 delivered of 2")).to_be_visible()
    wait_for("each event to arrive once", lambda: len(set(Service.accepted)) == len(Service.accepted) == 3)
    visit(page, "Dead letters")
    expect(page.get_by_text("No open dead letters")).to_be_visible()


def a_replay_keeps_to_what_is_shown(page: Page, dev: Dev, port: int) -> None:
    Service.status = 422
    visit(page, "Endpoints")
    click(page, "New endpoint")
    page.get_by_label("Name").fill("audit")
    page.get_by_label("URL").fill(f"http://127.0.0.1:{port}/")
    page.get_by_label("Events").fill("stripe:*")
    click(page, "Create")
    click(page, "Close")
    expect(page.get_by_role("heading", level=1)).to_contain_text("audit")
    dev.invoice("evt_fourth")
    visit(page, "Dead letters")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("row").filter(has_text="audit").get_by_role("checkbox").check()
    click(page, "Replay 1 selected…")
    expect(page.get_by_text("This sends 1 event to audit.")).to_be_visible()
    click(page, "Cancel")

    visit(page, "Events")
    page.get_by_label("status", exact=True).select_option("duplicate")
    expect(page.get_by_role("button", name="Replay…")).to_have_count(0)
    page.get_by_label("status", exact=True).select_option("failed")
    click(page, "Replay…")
    page.get_by_label("Send to").select_option("billing")
    expect(page.get_by_text("This sends 1 event to billing.")).to_be_visible()
    click(page, "Cancel")


def the_tail_is_live(page: Page, dev: Dev) -> None:
    visit(page, "Events")
    dev.send("github", "--event", MARKUP, "-H", "X-GitHub-Delivery: deep", body="[" * 3000 + "]" * 3000)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".json")).to_contain_text("1 member")


def a_deleted_endpoint_has_no_open_failures(page: Page) -> None:
    visit(page, "Endpoints")
    page.get_by_role("link", name="audit").click()
    click(page, "Delete")
    click(page, "Delete")
    expect(page.get_by_role("heading", level=1)).to_have_text("Endpoints")
    visit(page, "Overview")
    expect(page.get_by_text("1 delivery has failed")).to_be_visible()
    page.get_by_role("link", name="Show", exact=True).click()
    page.get_by_role("row").filter(has_text="no endpoint").get_by_role("link").click()
    expect(page.get_by_text("that endpoint is gone")).to_be_visible()
    expect(page.get_by_role("button", name="Replay to")).to_have_text(["Replay to billing"])


def open_an_unusable_request(page: Page, count: int) -> None:
    visit(page, "Dead letters")
    links = page.get_by_role("link", name="unusable request")
    expect(links).to_have_count(count)
    links.first.click()


def an_unusable_request_is_kept(page: Page, dev: Dev) -> None:
    for order_id in "order_1", "order_2", "order_3":
        dev.unusable_order(order_id)
    open_an_unusable_request(page, 3)
    click(page, "Ingest again")
    expect(page.get_by_text("it is still unusable")).to_be_visible()


def it_is_ingested_once_mended(page: Page, shoot: Callable[[str], None]) -> None:
    open_an_unusable_request(page, 3)
    click(page, "Ingest again")
    expect(page.locator(".heading .badge")).to_have_text("ingested")
    shoot("Ingested")
    page.get_by_role("link", name="Show in Events").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("order.paid.*order_3.*relayed")])
    open_an_unusable_request(page, 2)
    click(page, "Ingest all from shop")
    expect(page.get_by_text("Stored 2 events.")).to_be_visible()


def the_second_token_only_looks(page: Page) -> None:
    visit(page, "Endpoints")
    click(page, "Sign out")
    page.get_by_label("Admin token").fill(READ_TOKEN)
    click(page, "Sign in")
    expect(page.get_by_role("link", name="billing")).to_be_visible()
    expect(page.get_by_role("button", name="New endpoint")).to_be_disabled()


def main() -> None:
    shots = Path(sys.argv[1]) if sys.argv[1:] else None
    chromium = shutil.which("chromium")
    require(chromium is not None, "chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with (
        scratch("console") as directory,
        Dev(directory, "wrong") as dev,
        ThreadingHTTPServer(("127.0.0.1", 0), Service) as service,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=service.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.set_viewport_size({"width": 1360, "height": 860})
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(f"a script opened a dialog: {dialog.message}"))
        page.on("console", lambda line: faults.extend([line.text] if "Policy" in line.text else []))
        origin = f"http://127.0.0.1:{dev.port}/"
        page.on("request", lambda asked: faults.extend([] if asked.url.startswith(origin) else [asked.url]))

        def shoot(name: str) -> None:
            if shots:
                page.emulate_media(color_scheme="dark")
                page.screenshot(path=shots / f"{name}-dark.png")
                page.emulate_media(color_scheme="light")
                page.screenshot(path=shots / f"{name}.png")

        page.goto(dev.link())
        a_wrong_secret_is_explained(page, dev)
        an_endpoint_is_created(page, service.server_port)
        a_failed_delivery_is_found(page, dev)
        shoot("Event")
        for view in VIEWS:
            visit(page, view)
            expect(page.locator("main .card :is(table, .empty)").first).to_be_visible()
            shoot(view)
        page.goto(f"{origin}#/events?q=evt_second")
        page.get_by_role("link", name="invoice.paid").click()
        it_is_replayed(page)
        the_rest_are_replayed_at_once(page)
        the_tail_is_live(page, dev)
        a_replay_keeps_to_what_is_shown(page, dev, service.server_port)
        a_deleted_endpoint_has_no_open_failures(page)
        an_unusable_request_is_kept(page, dev)
        shoot("Unusable")
        the_second_token_only_looks(page)
        page.goto("about:blank")
        dev.terminate()
        with Dev(directory, "kind") as mended:
            origin = f"http://127.0.0.1:{mended.port}/"
            page.goto(mended.link())
            it_is_ingested_once_mended(page, shoot)
            mended.terminate()
        require(not faults, f"the browser met {faults}")
        service.shutdown()
    print("a wrong secret was explained, and a failed delivery was found and replayed")


if __name__ == "__main__":
    main()
