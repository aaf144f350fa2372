import { path } from "../api.js";
import { fill, h } from "../dom.js";
import { words } from "../format.js";
import { icon } from "../icons.js";
import { paged } from "../paged.js";
import { go, link } from "../route.js";
import { action, badge, clipped, command, empty, heading, notice, when } from "../widgets.js";
import { bodyCard } from "./event.js";
import { replayDialog } from "./replay-dialog.js";

export async function deadLetters({ main, query, every }) {
  const { source, endpoint, all } = query;
  // The event and endpoint of each ticked letter, by the letter's id.
  const chosen = new Map();
  const label = h("span", "Replay all…");
  const tick = ({ id, letter: { event_id, endpoint } }) => {
    const onchange = ({ target }) => {
      if (target.checked) chosen.set(id, { event_id, endpoint });
      else chosen.delete(id);
      fill(label, chosen.size ? `Replay ${chosen.size} selected…` : "Replay all…");
    };
    return (
      event_id && h("input", { type: "checkbox", "aria-label": `Select ${id}`, checked: chosen.has(id), onchange })
    );
  };
  const columns = {
    "": tick,
    Time: ({ letter }) => when(letter.timestamp),
    Source: (letter) => letter.source,
    What: ({ id, type, letter: { event_id, kind } }) =>
      h("a", { href: event_id ? link("events", event_id) : link("dead-letters", id) }, clipped(type ?? words(kind))),
    Endpoint: ({ letter }) => letter.endpoint,
    Reason: ({ letter }) => clipped(letter.reason),
    Now: (letter) => badge(letter.status ?? "failed"),
  };
  const nothing = () =>
    empty(
      "No dead letters",
      "A delivery that is given up, or a verified request that gives no event, waits here for 30 days.",
    );
  const list = paged("dead-letters", { source, endpoint, all }, columns, nothing);
  const replay = () =>
    replayDialog({ source, status: "failed", endpoints: endpoint ? [endpoint] : [] }, [...chosen.values()]);
  const onchange = () => go(link("dead-letters", null, { ...query, all: !all }));
  const actions = [
    h("label.row.muted", h("input", { type: "checkbox", checked: Boolean(all), onchange }), "Show those replayed"),
    action(".primary", [icon("replays"), label], replay),
  ];
  fill(
    main,
    heading("Dead letters", endpoint ? `Of the endpoint ${endpoint}.` : "What did not get through.", actions),
    list.element,
  );
  await every(2000, list.refresh);
}

export function deadLetter({ main, name }) {
  fill(
    main,
    heading("Dead letter", name),
    notice(
      "info",
      "If it is a provider's request, this takes it in again once the cause is mended:",
      command(`hook dlq ingest ${name.replace(/[^\d:]/g, "")}`),
    ),
    bodyCard("Body", path`dead-letters/${name}/body`),
  );
}
