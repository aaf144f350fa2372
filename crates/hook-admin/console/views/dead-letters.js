import { get, path, send } from "../api.js";
import { fill, h, redrawing } from "../dom.js";
import { plural, providerId, words } from "../format.js";
import { icon } from "../icons.js";
import { paged } from "../paged.js";
import { go, link } from "../route.js";
import { action, badge, card, clipped, empty, facts, heading, notice, when } from "../widgets.js";
import { bodyCard } from "./event.js";
import { replayDialog } from "./replay-dialog.js";

export async function deadLetters({ main, query, every }) {
  const { source, endpoint, all } = query;
  // The event and endpoint of each ticked letter, by the letter's id.
  const chosen = new Map();
  const label = h("span", "Replay all…");
  const tick = ({ id, state, letter: { event_id, endpoint } }) => {
    const onchange = ({ target }) => {
      if (target.checked) chosen.set(id, { event_id, endpoint });
      else chosen.delete(id);
      fill(label, chosen.size ? `Replay ${chosen.size} selected…` : "Replay all…");
    };
    return (
      event_id &&
      state !== "no_endpoint" &&
      h("input", { type: "checkbox", "aria-label": `Select ${id}`, checked: chosen.has(id), onchange })
    );
  };
  const columns = {
    "": tick,
    Time: ({ letter }) => when(letter.timestamp),
    Source: (letter) => letter.source,
    What: ({ id, type, letter: { event_id, kind } }) =>
      h("a", { href: event_id ? link("events", event_id) : link("dead-letters", id) }, clipped(type ?? words(kind))),
    "Provider's id": (letter) => letter.dedup_key && h("span.mono.muted", clipped(providerId(letter))),
    Endpoint: ({ letter }) => letter.endpoint,
    Reason: ({ letter }) => clipped(letter.reason),
    Now: (letter) => badge(letter.state),
  };
  const nothing = () =>
    empty(
      all ? "No dead letters" : "No open dead letters",
      "A delivery that is given up, or a verified request that gives no event, waits here for 30 days.",
    );
  const list = paged("dead-letters", { source, endpoint, all }, columns, nothing);
  const replay = () =>
    replayDialog({ source, status: "failed", endpoints: endpoint ? [endpoint] : [] }, [...chosen.values()]);
  const onchange = () => go(link("dead-letters", null, { ...query, all: !all }));
  const actions = [
    h("label.row.muted", h("input", { type: "checkbox", checked: Boolean(all), onchange }), "Show closed ones too"),
    action(".primary", [icon("replays"), label], replay),
  ];
  fill(
    main,
    heading("Dead letters", endpoint ? `Of the endpoint ${endpoint}.` : "What did not get through.", actions),
    list.element,
  );
  await every(2000, list.refresh);
}

function outcomeOf(results) {
  const refused = results.filter((result) => result.error);
  const events = results.flatMap((result) => result.events);
  const href = events.length === 1 ? link("events", null, { q: events[0] }) : link("events");
  return [
    events.length > 0 &&
      notice("good", `Stored ${plural(events.length, "event")}.`, h("a.button", { href }, "Show in Events")),
    refused.length > 0 &&
      notice("bad", [h("strong", `${plural(refused.length, "request")} could not be ingested: `), refused[0].error]),
    !results.length && notice("plain", "All were ingested before."),
  ];
}

export async function deadLetter({ main, name, every }) {
  const [top, outcome] = [h("div.stack"), h("div.stack", { role: "status" })];
  const ingest = (request) => async () => fill(outcome, outcomeOf(await send("POST", "dead-letters/ingest", request)));
  const show = redrawing(top, ({ id, source, state, letter }) => {
    const canIngest = letter.kind === "unusable_request" && state === "open";
    const actions = canIngest && [
      action("", `Ingest all from ${source}`, ingest({ source, only_open: true })),
      action(".primary", [icon("replays"), "Ingest again"], ingest({ ids: [id] })),
    ];
    const pairs = [
      ["Reason", letter.reason],
      ["Source", source && h("a", { href: link("sources", source) }, source)],
      ["Topic", letter.topic],
      ["Time", when(letter.timestamp)],
      ...Object.entries(letter.headers ?? {}),
    ];
    return [
      heading("Dead letter", `${id}, ${words(letter.kind)}`, badge(state), actions),
      canIngest &&
        notice(
          "info",
          "It was verified, but gave no event. If the source's definition is the cause, mend it, reload hook, and ingest it.",
        ),
      card("Details", facts(pairs)),
    ];
  });
  await every(1000, async () => {
    const [found] = (await get("dead-letters", { id: name, all: true })).items;
    if (!found) throw new Error("The index has no such dead letter. It may have expired.");
    show(found);
  });
  fill(main, top, outcome, bodyCard("Body", path`dead-letters/${name}/body`));
}
