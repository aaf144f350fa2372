import { get } from "../api.js";
import { chart } from "../chart.js";
import { fill, h, redrawing } from "../dom.js";
import { number, plural } from "../format.js";
import { go, link } from "../route.js";
import { card, heading, notice, select, table } from "../widgets.js";
import { eventColumns, noEvents } from "./events.js";

const PERIODS = [
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
];

function attention({ failed, failed_without_endpoint: orphans, start }, rejection) {
  const open = (view, text, query) => h("a.button", { href: link(view, null, query) }, text);
  const isRecent = rejection && Date.parse(rejection.timestamp) >= Date.parse(start);
  return [
    isRecent &&
      notice(
        "warn",
        [h("strong", `A request to ${rejection.source} was refused: `), rejection.reason],
        open("rejections", "See how to fix it"),
      ),
    failed > 0 &&
      notice(
        "bad",
        h("strong", `${plural(failed, "delivery has", "deliveries have")} failed`),
        open("dead-letters", "Review and replay"),
      ),
    orphans > 0 &&
      notice(
        "plain",
        `${plural(orphans, "delivery", "deliveries")} failed at endpoints that are gone.`,
        open("dead-letters", "Show", { all: true }),
      ),
  ];
}

function draw([data, rejections, latest]) {
  const { series } = data;
  const sum = (name) => series[name].reduce((a, b) => a + b);
  const tile = (name, value, href, tone) =>
    h(`a.card.tile${value && tone ? `.${tone}` : ""}`, { href }, name, h("strong", number(value)));
  const layer = (name, tone, values) => ({ name, tone, values });
  const fresh = series.received.map((all, at) => Math.max(0, all - series.duplicate[at] - series.coalesced[at]));
  const tiles = [
    tile("Received", sum("received"), link("events")),
    tile("Delivered", sum("delivered"), link("events", null, { status: "delivered" })),
    tile("Rejected", sum("rejected"), link("rejections"), "warn"),
    tile("Dead letters", sum("dead_letters"), link("dead-letters"), "bad"),
    tile("Relay lag now", data.relay_lag, link("events", null, { status: "received" })),
    tile("In the spool now", data.spool, null, "warn"),
  ];
  const charts = [
    chart("Traffic", data, [
      layer("New", "accent", fresh),
      layer("Duplicate", "plain", series.duplicate),
      layer("Coalesced", "good", series.coalesced),
    ]),
    chart("Failures", data, [
      layer("Rejected", "warn", series.rejected),
      layer("Failed attempts", "bad", series.attempts_failed),
    ]),
    chart("Relay lag", data, [layer("Records waiting, at most", "info", series.relay_lag)]),
    chart("Spool", data, [layer("Records in the fullest replica", "warn", series.spool)]),
  ];
  const body = latest.items.length
    ? [
        h("div.halves", charts),
        card("Latest events", table(eventColumns, latest.items), h("a", { href: link("events") }, "All events")),
      ]
    : [card(null, noEvents()), h("div.halves", charts)];
  return [attention(data, rejections.items[0]), h("div.tiles", tiles), body];
}

export async function overview({ main, query: { hours = "1" }, every }) {
  const onchange = (event) => go(link("overview", null, { hours: event.target.value }));
  const body = h("div.stack");
  const show = redrawing(body, draw);
  fill(
    main,
    heading(
      "Overview",
      "What came in, and what became of it.",
      select({ "aria-label": "Period", onchange }, PERIODS, hours),
    ),
    body,
  );
  await every(2000, async () =>
    show(await Promise.all([get("overview", { hours }), get("rejections", { limit: 1 }), get("events", { limit: 6 })])),
  );
}
