import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { link } from "../route.js";
import { badge, card, command, copyable, facts, heading, notice, table, when } from "../widgets.js";

const state = (source) => badge(source.enabled ? "enabled" : "no_secret");
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export async function sources({ main }) {
  const [all, kinds] = await Promise.all([get("sources"), get("catalog")]);
  for (const source of all) {
    const own = kinds.filter((kind) => kind.source === source.name);
    source.count = own.reduce((sum, kind) => sum + kind.count, 0);
    source.last = own
      .map((kind) => kind.last_seen)
      .sort()
      .at(-1);
  }
  all.sort((a, b) => b.count - a.count || b.enabled - a.enabled);
  const columns = {
    Source: ({ name }) => h("a", { href: link("sources", name) }, name),
    Status: state,
    URL: ({ url }) => h("code.muted", url),
    Events: ({ count }) => number(count),
    "Last event": ({ last }) => (last ? when(last) : h("span.muted", "None")),
  };
  const list = h("section.card", table(columns, all));
  const oninput = ({ target }) =>
    fill(
      list,
      table(
        columns,
        all.filter(({ name }) => name.includes(target.value.toLowerCase())),
      ),
    );
  const finder = h("input", {
    type: "search",
    placeholder: "Find a provider",
    "aria-label": "Find a provider",
    oninput,
  });
  fill(main, heading("Sources", "Choose one to see how it is set up.", finder), list);
}

export async function source({ main, name }) {
  const found = (await get("sources")).find((source) => source.name === name);
  if (!found) throw new Error(`There is no source ${name}.`);
  const related = (view, text) => h("a.button", { href: link(view, null, { source: name }) }, text);
  const pair = ([label, text]) => [
    label[0].toUpperCase() + label.slice(1),
    [found.url, found.variable].includes(text) ? copyable(text) : withCode(text),
  ];
  const trial = h(
    "div.padded.row",
    h("p.muted", "This signs and posts a sample, as the provider would:"),
    command(`hook send ${name}`),
  );
  fill(
    main,
    heading(name, "Source", state(found), related("events", "Events"), related("rejections", "Rejections")),
    !found.enabled && notice("warn", ["Every request is refused until ", h("code", found.variable), " is set."]),
    card("Set-up", facts(found.help.map(pair))),
    card("Try it", trial),
  );
}
