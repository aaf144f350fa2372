// Chooses where a selection goes, and shows what would be sent before anything is.

import { get, send } from "../api.js";
import { ask } from "../dialog.js";
import { fill, h } from "../dom.js";
import { clock, plural } from "../format.js";
import { go, link } from "../route.js";
import { field, notice, select, toast } from "../widgets.js";

// No endpoint's name has a colon.
const CORE = ":core";

export async function startReplay(request) {
  const replay = await send("POST", "replays", request);
  toast("good", `Replaying ${plural(replay.total, "delivery", "deliveries")}`);
  if (replay.total > 1) go(link("replays"));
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

export async function replayDialog(conditions) {
  const named = (await get("endpoints")).map(({ name }) => [name, `The endpoint ${name}`]);
  const targets = [["", "Wherever its delivery failed"], ...named, [CORE, "The core topic, for Kafka consumers"]];
  const target = select({ onchange: () => preview() }, targets, conditions.endpoints?.[0]);
  const to = h("input", { type: "url", placeholder: "https://" });
  const outcome = h("div", { role: "status" });
  const request = () => {
    const into_core = target.value === CORE;
    const endpoints = target.value && !into_core ? [target.value] : [];
    return { selection: { ...conditions, endpoints, into_core }, to: (endpoints.length && to.value) || null };
  };
  const { proceed } = ask({
    title: "Replay",
    body: [
      h("p.muted", `${describe(conditions)}. Each keeps its id, and gets a new round of attempts.`),
      field("Send to", target),
      field("Another URL", to, "Optional, for this replay alone. The chosen endpoint's secret signs."),
      outcome,
    ],
    confirm: "Replay",
    submit: () => startReplay(request()),
  });
  async function preview() {
    const asked = target.value;
    [proceed.disabled, to.disabled] = [true, !asked || asked === CORE];
    fill(outcome, notice("plain", "Counting…"));
    const found = await send("POST", "replays/preview", { ...request(), to: null }).catch((error) => ({ error }));
    if (asked !== target.value) return;
    const counts = Object.entries(found.targets ?? {}).map(([name, count]) => `${plural(count, "event")} to ${name}`);
    const text = found.total
      ? `This sends ${counts.join(", ")}.`
      : "Nothing would be sent there. Choose another target.";
    fill(outcome, notice(found.total ? "info" : "warn", found.error?.message ?? text));
    proceed.disabled = !found.total;
  }
  preview();
}
