import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { link } from "../route.js";
import { card, clipped, heading, table, when } from "../widgets.js";
import { noEvents } from "./events.js";

const columns = {
  Source: (kind) => kind.source,
  Type: ({ source, type }) => h("a", { href: link("events", null, { source, type }) }, clipped(type)),
  Received: (kind) => number(kind.count),
  "Last seen": (kind) => when(kind.last_seen),
  Example: ({ example }) => h("a.mono", { href: link("events", example) }, example),
};

export async function catalog({ main }) {
  const kinds = await get("catalog");
  const subtitle = "Each type that has been seen. An endpoint subscribes to one as source:type.";
  fill(main, heading("Catalog", subtitle), card(null, kinds.length ? table(columns, kinds) : noEvents()));
}
