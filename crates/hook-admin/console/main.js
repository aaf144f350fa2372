// The frame around the views, and what chooses among them.

import { get, session, setToken, token } from "./api.js";
import { fill, h, redrawing } from "./dom.js";
import { number } from "./format.js";
import { icon } from "./icons.js";
import { current, go, link } from "./route.js";
import { catalog } from "./views/catalog.js";
import { deadLetter, deadLetters } from "./views/dead-letters.js";
import { endpoint, endpoints } from "./views/endpoints.js";
import { event } from "./views/event.js";
import { events } from "./views/events.js";
import { overview } from "./views/overview.js";
import { rejections } from "./views/rejections.js";
import { replays } from "./views/replays.js";
import { brand, signIn } from "./views/sign-in.js";
import { source, sources } from "./views/sources.js";
import { badge, button, empty, notice, toasts } from "./widgets.js";

// A title, the list's view, and the view of one item.
const VIEWS = new Map([
  ["overview", ["Overview", overview]],
  ["events", ["Events", events, event]],
  ["rejections", ["Rejections", rejections]],
  ["sources", ["Sources", sources, source]],
  ["endpoints", ["Endpoints", endpoints, endpoint]],
  ["dead-letters", ["Dead letters", deadLetters, deadLetter]],
  ["replays", ["Replays", replays]],
  ["catalog", ["Catalog", catalog]],
]);

const root = document.documentElement;
let visit = new AbortController();

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("hook-theme", root.dataset.theme);
}

function signOut(reason) {
  visit.abort();
  setToken(null);
  fill(document.body, signIn(show, reason));
  document.querySelector("input").focus();
}

function frame({ view, query }, banners, main) {
  const entry = ([name, [title]]) =>
    h("a", { href: link(name), "aria-current": name === view && "page" }, icon(name), title);
  const hint = "Find an event by its id, the provider's id, or an entity";
  const input = h("input", { type: "search", placeholder: hint, "aria-label": hint, value: query.q });
  const onsubmit = (submitted) => {
    submitted.preventDefault();
    go(link("events", null, { q: input.value.trim() }));
  };
  const top = h(
    "header.top",
    h("form.search", { role: "search", onsubmit }, icon("search"), input, h("kbd", "/")),
    session.read_only && badge("read_only"),
    button(".quiet", icon("theme"), switchTheme, { "aria-label": "Switch between light and dark" }),
    button(".quiet", "Sign out", () => signOut()),
  );
  const side = h("nav.side", brand(), [...VIEWS].map(entry), h("footer", `Version ${session.version}`));
  return h("div.shell", side, h("div", top, banners, main));
}

function warnings({ kafka_reachable, index: { catching_up, read, behind }, problem }) {
  if (problem) return notice("bad", problem);
  if (!kafka_reachable)
    return notice("bad", "Kafka cannot be reached. Webhooks go to the spool, and this view stands still.");
  const progress = h("progress", { value: read, max: read + behind });
  return (
    catching_up &&
    notice("info", `Indexing the topics, with ${number(behind)} records to go. Results are partial.`, progress)
  );
}

/** Runs `work` now, and again after each pause, while the view is open and the tab is seen. */
function repeater(signal) {
  return async (pause, work) => {
    const again = async () => {
      if (signal.aborted) return;
      // A failure keeps what is shown, and the banner says what is wrong.
      if (!document.hidden) await work().catch(() => {});
      setTimeout(again, pause);
    };
    await work();
    setTimeout(again, pause);
  };
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  if (location.hash.startsWith("#token=")) {
    setToken(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", link("overview"));
  }
  if (!token()) return signOut();
  const main = h("main", { tabindex: -1 });
  const failed = (error) =>
    fill(main, empty("This view cannot be shown", error.message, button("", "Try again", show)));
  try {
    Object.assign(session, await get("status"));
    const route = current();
    const [title, list, item] = VIEWS.get(route.view) ?? VIEWS.get("overview");
    if (signal.aborted) return;
    const [banners, every] = [h("div.banners"), repeater(signal)];
    const warn = redrawing(banners, warnings);
    document.title = `${title} · hook`;
    fill(document.body, frame(route, banners, main), toasts);
    main.focus({ preventScroll: true });
    every(2000, async () => warn(await get("status").catch((error) => ({ ...session, problem: error.message }))));
    await ((route.name && item) || list)({ ...route, main, every });
  } catch (error) {
    if (signal.aborted) return;
    failed(error);
    if (!main.isConnected) fill(document.body, main);
  }
}

function shortcut(pressed) {
  if (pressed.target.closest("input, textarea, select, dialog") || pressed.ctrlKey || pressed.metaKey) return;
  const step = { j: 1, k: -1 }[pressed.key];
  if (pressed.key === "/") {
    pressed.preventDefault();
    document.querySelector(".search input")?.select();
  } else if (step) {
    const rows = [...document.querySelectorAll("tr.linked")];
    rows[rows.indexOf(pressed.target.closest("tr")) + step]?.querySelector("a").focus();
  }
}

root.dataset.theme = localStorage.getItem("hook-theme") ?? "";
addEventListener("hashchange", show);
addEventListener("keydown", shortcut);
addEventListener("unauthorized", () => signOut("That token was not accepted."));
show();
