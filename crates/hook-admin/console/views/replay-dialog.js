// Chooses where a selection goes, and shows what would be sent before anything is.

import { get, send } from "../api.js";
import { ask } from "../dialog.js";
import { fill, h } from "../dom.js";
import { clock, plural } from "../format.js";
import { go, link } from "../route.js";
import { field, notice, select, toast } from "../widgets.js";

// No endpoint's name has a colon.
const CORE = ":core";

/** One by one, since the admin plans only a few replays at once. */
async function sendEach(path, requests) {
  const answers = [];
  for (const request of requests) answers.push(await send("POST", path, request));
  return answers;
}

export async function startReplay(...requests) {
  const started = await sendEach("replays", requests);
  for (const warning of started.flatMap((replay) => replay.warnings ?? [])) toast("warn", warning);
  const total = started.reduce((sum, replay) => sum + replay.total, 0);
  toast("good", `Replaying ${plural(total, "delivery", "deliveries")}`);
  if (total > 1) go(link("replays"));
}

export function describe({ ids, source, type, since, until, status }) {
  const parts = [
    ids?.length ? plural(ids.length, "chosen event") : "Events",
    source && `from ${source}`,
    type && `of type ${type}`,
    since && !ids?.length && `since ${clock(since)}`,
    until && `before ${clock(until)}`,
    status && `with a ${status} delivery`,
  ];
  return parts.filter(Boolean).join(" ");
}

const idsOf = (deliveries) => [...new Set(deliveries.map((delivery) => delivery.event_id))];

/** With `chosen`, only those deliveries are sent, each given as its `event_id` and `endpoint`. */
export async function replayDialog(conditions, chosen = []) {
  const whole = chosen.length ? { ...conditions, ids: idsOf(chosen) } : conditions;
  const groups = Map.groupBy(chosen, (delivery) => delivery.endpoint);
  const names = chosen.length ? [...groups.keys()] : (await get("endpoints")).map(({ name }) => name);
  const targets = [
    ["", `Wherever its delivery ${conditions.status === "pending" ? "is pending" : (conditions.status ?? "failed")}`],
    ...names.map((name) => [name, `The endpoint ${name}`]),
    [CORE, "The core topic, for Kafka consumers"],
  ];
  const target = select({ onchange: () => preview() }, targets, conditions.endpoints?.[0]);
  const to = h("input", { type: "url", placeholder: "https://" });
  const outcome = h("div.stack", { role: "status" });
  const selections = () => {
    const asked = target.value;
    if (asked === CORE) return [{ ...whole, endpoints: [], into_core: true }];
    if (!chosen.length) return [{ ...whole, endpoints: asked ? [asked] : [] }];
    // A selection pairs each of its events with each of its endpoints, so every endpoint needs its own.
    return (asked ? [asked] : names).map((name) => ({ ...whole, ids: idsOf(groups.get(name)), endpoints: [name] }));
  };
  let requests = [];
  const { proceed } = ask({
    title: "Replay",
    body: [
      h("p.muted", `${describe(whole)}. Each keeps its id, and gets a new round of attempts.`),
      field("Send to", target),
      field("Another URL", to, "Optional, for this replay alone. The chosen endpoint's secret signs."),
      outcome,
    ],
    confirm: "Replay",
    submit: () => startReplay(...requests.map((request) => ({ ...request, to: (!to.disabled && to.value) || null }))),
  });
  async function preview() {
    const asked = target.value;
    [proceed.disabled, to.disabled] = [true, !asked || asked === CORE];
    fill(outcome, notice("plain", "Counting…"));
    const all = selections().map((selection) => ({ selection }));
    const found = await sendEach("replays/preview", all).catch((error) => error);
    if (asked !== target.value) return;
    if (!Array.isArray(found)) return fill(outcome, notice("warn", found.message));
    requests = all.filter((_, index) => found[index].total);
    const counts = found
      .flatMap(({ targets }) => Object.entries(targets))
      .map(([name, count]) => `${plural(count, "event")} to ${name}`);
    const text = counts.length
      ? `This sends ${counts.join(", ")}.`
      : "Nothing would be sent there. Choose another target.";
    const warnings = found.flatMap((part) => part.warnings).map((warning) => notice("warn", warning));
    fill(outcome, notice(counts.length ? "info" : "warn", text), warnings);
    proceed.disabled = !counts.length;
  }
  preview();
}
