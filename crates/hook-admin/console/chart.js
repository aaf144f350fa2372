// Stacked bars over time.

import { h, svg } from "./dom.js";
import { clock, compact, number } from "./format.js";
import { card } from "./widgets.js";

const HEIGHT = 100;
const COLUMN = 10;

/** A round number whose half is whole. */
function ceiling(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return [2, 4, 6, 8, 10].map((factor) => factor * unit).find((top) => top >= peak);
}

/** `layers` are { name, tone, values }, from the bottom up. */
export function chart(title, { start, step_seconds }, layers) {
  const totals = layers[0].values.map((_, at) => layers.reduce((sum, { values }) => sum + values[at], 0));
  const peak = Math.max(...totals);
  const top = ceiling(peak);
  const width = totals.length * COLUMN;
  const timeAt = (at) => clock(Date.parse(start) + at * step_seconds * 1000, false);
  const column = (_, at) => {
    let y = HEIGHT;
    const bars = layers.map(({ tone, values }) => {
      const height = values[at] && Math.max(1, (values[at] / top) * HEIGHT);
      y -= height;
      return svg("rect", { class: tone, x: at * COLUMN + 1.5, y, width: COLUMN - 3, height });
    });
    const tip = [timeAt(at), ...layers.map(({ name, values }) => `${name}: ${number(values[at])}`)].join("\n");
    return svg("g", {}, svg("title", {}, tip), svg("rect", { x: at * COLUMN, width: COLUMN, height: HEIGHT }), bars);
  };
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}, at most ${peak}`,
    },
    [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x2: width, y1: y, y2: y })),
    totals.map(column),
  );
  const scale = h(
    "div.scale",
    [top, top / 2, 0].map((value) => h("span", compact(value))),
  );
  const times = h(
    "div.times",
    [0, totals.length / 2, totals.length - 1].map((at) => h("span", timeAt(at))),
  );
  const keys = layers.map(({ name, tone }) => h(`span.key.${tone}`, name));
  return card(title, h("div.chart", scale, plot, times), keys);
}
