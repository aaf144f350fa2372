import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { providerId } from "../format.js";
import { icon } from "../icons.js";
import { paged } from "../paged.js";
import { go, link } from "../route.js";
import { action, badge, button, clipped, command, empty, heading, select, when } from "../widgets.js";
import { replayDialog } from "./replay-dialog.js";

const STATUSES = ["received", "relayed", "duplicate", "coalesced", "pending", "delivered", "failed"];
// A replay selects by a delivery's status, which the other statuses of an event do not have.
const DELIVERY_STATUS = { pending: "pending", delivered: "completed", failed: "failed" };

export const eventColumns = {
  Received: (event) => when(event.timestamp),
  Source: (event) => event.source,
  Type: (event) => h("a", { href: link("events", event.id) }, clipped(event.type)),
  "Provider's id": (event) => h("span.mono.muted", clipped(providerId(event))),
  Status: (event) => badge(event.status),
  Endpoints: (event) =>
    h(
      "div.row",
      Object.entries(event.endpoints).map(([name, status]) => badge(status, name)),
    ),
};

export const noEvents = () =>
  empty(
    "No events yet",
    "Give a provider its URL, or send a signed sample from a terminal.",
    command("hook send github"),
    h("a", { href: link("sources") }, "Set up a source"),
  );

const noMatch = () =>
  empty(
    "No event matches",
    "An id must be given in full. A request that was refused, such as for its signature, is never an event.",
    h(
      "div.row",
      h("a.button", { href: link("rejections") }, "Check the rejections"),
      h("a.button", { href: link("events") }, "Clear the search"),
    ),
  );

function filters(query, sources) {
  const setting = (name, read = (value) => value) => ({
    "aria-label": name,
    onchange: ({ target: { value } }) => go(link("events", null, { ...query, [name]: value && read(value) })),
  });
  const choices = (all, names) => [["", all], ...names.map((name) => [name, name])];
  const local = (time) =>
    new Date(Date.parse(time) - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  const moment = (name, label) => {
    // On leaving the field, since a date changes with each digit that is typed.
    const { onchange, ...rest } = setting(name, (value) => new Date(value).toISOString());
    const value = query[name] ? local(query[name]) : "";
    const onblur = (event) => event.target.value !== value && onchange(event);
    return h("label.row.muted", label, h("input", { type: "datetime-local", value, onblur, ...rest }));
  };
  return h(
    "div.row",
    select(setting("source"), choices("Any source", sources), query.source),
    select(setting("status"), choices("Any status", STATUSES), query.status),
    h("input", { placeholder: "Type, such as invoice.*", value: query.type, ...setting("type") }),
    moment("since", "From"),
    moment("until", "to"),
  );
}

export async function events({ main, query, every }) {
  const { q, source, type, status, since, until, paused } = query;
  const conditions = { q, source, type, status, since, until };
  const list = paged("events", conditions, eventColumns, Object.values(conditions).some(Boolean) ? noMatch : noEvents);
  const sources = new Set([...(await get("catalog")).map((kind) => kind.source), source].filter(Boolean));
  const toggle = () => go(link("events", null, { ...query, paused: !paused }));
  const selection = { source, type, since, until, status: DELIVERY_STATUS[status] };
  const isReplayable = !q && (!status || status in DELIVERY_STATUS);
  const actions = [
    button("", [icon("live"), paused ? "Paused" : "Live"], toggle, { "aria-pressed": String(!paused) }),
    isReplayable && action("", [icon("replays"), "Replay…"], () => replayDialog(selection)),
  ];
  const subtitle = q ? ["Matching ", h("code", q)] : "Every copy that was stored, newest first.";
  fill(main, heading("Events", subtitle, actions), filters(query, [...sources]), list.element);
  await (paused ? list.refresh() : every(1000, list.refresh));
}
