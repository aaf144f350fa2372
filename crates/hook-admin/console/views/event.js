import { get, path, request } from "../api.js";
import { fill, h, redrawing } from "../dom.js";
import { providerId } from "../format.js";
import { icon } from "../icons.js";
import { jsonViewer } from "../json.js";
import { link } from "../route.js";
import { action, badge, card, copyable, copyButton, empty, facts, heading, notice } from "../widgets.js";
import { replayDialog, startReplay } from "./replay-dialog.js";
import { timeline } from "./timeline.js";

/** A card that shows a body from Kafka once it arrives. */
export function bodyCard(title, url) {
  const holder = h("div", card(title, h("p.padded.muted", "Reading it from Kafka…")));
  request("GET", url)
    .then((response) => response.text())
    .then((text) => fill(holder, card(title, jsonViewer(text), copyButton(text, [icon("copy"), "Copy"]))))
    .catch((error) => fill(holder, card(title, empty("It cannot be shown", error.message))));
  return holder;
}

function summary({ event, deliveries }, names) {
  const failure = ([name]) => {
    if (names && !names.includes(name))
      return notice("plain", `Delivery to ${name} failed, and that endpoint is gone.`);
    const reason = deliveries.findLast((delivery) => delivery.endpoint === name && delivery.reason)?.reason;
    const replay = () => startReplay({ selection: { ids: [event.id], endpoints: [name] } });
    const title = h("strong", "Delivery to ", h("a", { href: link("endpoints", name) }, name), " failed. ");
    return notice("bad", [title, reason], action(".primary", [icon("replays"), `Replay to ${name}`], replay));
  };
  const replay = event.in_core && action("", "Replay…", () => replayDialog({ ids: [event.id] }));
  return [
    heading(
      event.type,
      ["From ", h("a", { href: link("events", null, { source: event.source }) }, event.source)],
      badge(event.status),
      replay,
    ),
    Object.entries(event.endpoints)
      .filter(([, status]) => status === "failed")
      .map(failure),
  ];
}

function details(story) {
  const { event } = story;
  const pairs = [
    ["Event id", copyable(event.id)],
    ["Provider's id", copyable(providerId(event))],
    ["Entity", event.entity && h("a.mono", { href: link("events", null, { q: event.entity }) }, event.entity)],
    ["Received", h("code", event.timestamp)],
  ];
  return [card("Timeline", timeline(story)), card("Details", facts(pairs))];
}

export async function event({ main, name, every }) {
  const [top, left] = [h("div.stack"), h("div.stack")];
  const [showTop, showLeft] = [redrawing(top, (data) => summary(...data)), redrawing(left, details)];
  let names;
  // The story needs only the index, so it does not wait for what needs Kafka.
  get("endpoints").then(
    (endpoints) => {
      names = endpoints.map((endpoint) => endpoint.name);
    },
    () => {},
  );
  await every(1000, async () => {
    const story = await get(path`events/${name}`);
    showTop([story, names]);
    showLeft(story);
  });
  fill(main, top, h("div.split", left, bodyCard("Envelope", path`events/${name}/envelope`)));
}
