"""Every page of the console, in headless Chromium."""

import json
import shutil

from playwright.sync_api import sync_playwright

from bench.wide.site import Site
from bench.wide.stopwatch import FLAT, LINEAR, Growth, Stopwatch
from checks.console import QUIET
from harness.admin import TOKEN
from harness.outcome import require

# Playwright's own waits look too seldom to time a page.
OPEN = """async ([address, selector, text]) => {
  const frame = () => new Promise(requestAnimationFrame);
  const old = document.querySelector("main");
  const isShown = (main) => main !== old && main?.querySelector(selector)?.textContent.includes(text);
  location.hash = address;
  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await frame()) {
    if (isShown(document.querySelector("main"))) return frame().then(() => text);
  }
  return document.body.textContent;
}"""


def pages(site: Site) -> list[tuple[Growth, str, str, str, str]]:
    """Each page's address and what fills it in, and the element and text that show that it is complete."""
    return [
        (FLAT, "events", "", "tbody", "github"),
        (FLAT, "events?q={id}", site.provider_id, "tbody", "rare.opened"),
        (FLAT, "events/{id}", site.event_id, ".json", site.event_id),
        (LINEAR, "events/{large}", site.large_id, ".json", "members"),
        (LINEAR, "rejections", "", "tbody", site.sources[-1]),
        (LINEAR, "sources", "", "tbody", site.sources[-1]),
        (FLAT, "sources/github", "", ".card", "HMAC_SECRET_GITHUB"),
        (LINEAR, "endpoints", "", "tbody", site.endpoints[-1]),
        (FLAT, "endpoints/failing", "", ".card", f"{site.counts['failing']:,}"),
        (FLAT, "dead-letters", "", "tbody", "failing.opened"),
        (FLAT, "dead-letters/{id}", site.letter_id, ".json", "mended"),
        (FLAT, "replays", "", "tbody", "1 delivered of 1"),
        (LINEAR, "catalog", "", "tbody", "rare.opened"),
        (FLAT, "overview", "", ".notice.bad", f"{site.counts['failing']:,} deliveries have failed"),
    ]


def measure(site: Site, watch: Stopwatch) -> None:
    chromium = shutil.which("chromium")
    require(chromium is not None, "chromium is not on the PATH")
    replay = {"selection": {"ids": [site.event_id], "endpoints": ["rare"]}}
    site.await_replay(json.loads(site.api().call("POST", "replays", replay))["id"])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(locale="en-US")
        with watch.time("the first load", FLAT):
            page.goto(f"{site.admin_url}/#token={TOKEN}")
            page.locator(".tiles").wait_for()
        for growth, address, value, selector, text in pages(site):
            with watch.time(f"#/{address}", growth):
                shown = page.evaluate(OPEN, ["#/" + address.format(id=value, large=value), selector, text])
            watch.expect(shown, text)
        views = {link.get_attribute("href") or "" for link in page.locator("nav a[href]").all()}
        missing = views - {job for job, _ in watch.milliseconds}
        require(not missing, f"these pages are not timed: {', '.join(sorted(missing))}")
