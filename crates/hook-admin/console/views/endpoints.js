import { get, path, request, send } from "../api.js";
import { ask } from "../dialog.js";
import { fill, h, redrawing } from "../dom.js";
import { duration, number } from "../format.js";
import { icon } from "../icons.js";
import { go, link } from "../route.js";
import { action, badge, card, clipped, empty, facts, heading, notice, table, toast, when } from "../widgets.js";
import { endpointForm, rotateForm } from "./endpoint-form.js";
import { attemptSummary } from "./timeline.js";

function state({ host, paused, health, latest }) {
  if (!host) return "undecryptable";
  if (paused) return "paused";
  if (health.breaker !== "closed") return health.breaker === "open" ? "breaker_open" : "recovering";
  if (!latest) return "unused";
  return { completed: "healthy", pending: "retrying" }[latest.status] ?? "failing";
}

const subscriptions = ({ options }) => options.events.join(", ") || "All events";
const lastAttempt = ({ latest }) => latest && [when(latest.timestamp), " ", attemptSummary(latest.attempt)];
const create = () => action(".primary", [icon("plus"), "New endpoint"], () => endpointForm());

const columns = {
  Endpoint: ({ name }) => h("a", { href: link("endpoints", name) }, name),
  Health: (endpoint) => badge(state(endpoint)),
  Host: ({ host }) => h("code.muted", host),
  Events: (endpoint) => clipped(subscriptions(endpoint)),
  Pending: ({ health }) => number(health.pending),
  Failed: ({ failed }) => number(failed),
  "Last attempt": lastAttempt,
};

export async function endpoints({ main, every }) {
  const nothing = () =>
    empty(
      "No endpoints yet",
      "An endpoint is a URL of yours that gets events as signed POST requests, with retries.",
      create(),
    );
  const list = h("section.card");
  const show = redrawing(list, (items) => (items.length ? table(columns, items) : nothing()));
  fill(main, heading("Endpoints", "Where events are delivered.", create()), list);
  await every(2000, async () => show(await get("endpoints")));
}

function actions(endpoint, show) {
  const url = path`endpoints/${endpoint.name}`;
  const test = async () => {
    const attempt = await send("POST", `${url}/test`);
    toast(attempt.outcome === "success" ? "good" : "bad", `Test event: ${attemptSummary(attempt)}`);
  };
  const remove = () =>
    ask({
      title: `Delete ${endpoint.name}?`,
      body: h("p.muted", "Its pending deliveries become dead letters, and its secret is lost."),
      confirm: "Delete",
      submit: () => request("DELETE", url).then(() => go(link("endpoints"))),
    });
  const verb = endpoint.paused ? "Resume" : "Pause";
  return [
    action("", "Send a test", test),
    action("", verb, async () => show(await send("POST", `${url}/${verb.toLowerCase()}`))),
    endpoint.origin === "stored" && [
      action("", "Edit", () => endpointForm(endpoint)),
      action("", "Rotate secret", () => rotateForm(endpoint)),
      action(".danger", "Delete", remove),
    ],
  ];
}

export async function endpoint({ main, name, every }) {
  const show = redrawing(main, (found) => {
    const { options, health, pause } = found;
    const vitals = [
      ["State", badge(state(found))],
      ["Pending", number(health.pending)],
      ["Failed", h("a", { href: link("dead-letters", null, { endpoint: name }) }, number(found.failed))],
      ["Last attempt", found.latest && h("a", { href: link("events", found.latest.event_id) }, lastAttempt(found))],
    ];
    const settings = [
      ["Events", subscriptions(found)],
      ["Filter", options.filter && h("code", options.filter)],
      ["Retries after", options.retry.map(duration).join(", ") || "None"],
      ["Timeout", duration(options.timeout)],
      ["Concurrency", `${options.concurrency}${options.ordered ? ", in order for each entity" : ""}`],
      ["Signature", `${options.signature}, key ${found.key_version}`],
    ];
    return [
      heading(name, found.host, actions(found, show)),
      !found.host && notice("bad", "HOOK_SECRET_KEY is not the key that stored this endpoint, so its deliveries wait."),
      found.paused &&
        notice("warn", [`Paused by ${pause.by} at `, when(pause.since), ". Its deliveries wait, and none is lost."]),
      found.origin !== "stored" &&
        notice("plain", "It stands in the settings file, so here it can only be paused and resumed."),
      h("div.halves", card("Health", facts(vitals)), card("Settings", facts(settings))),
    ];
  });
  await every(2000, async () => show(await get(path`endpoints/${name}`)));
}
