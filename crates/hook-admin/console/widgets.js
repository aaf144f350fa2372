// The parts that views are made of.

import { session } from "./api.js";
import { h } from "./dom.js";
import { clock, words } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["delivered", "completed", "healthy", "enabled", "done", "ingested"],
  info: ["relayed", "running", "recovering", "replaying"],
  warn: ["pending", "processing", "received", "paused", "retrying"],
  bad: ["failed", "open", "failing", "breaker_open", "undecryptable"],
};

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
export const badge = (status, text = words(status), tone = toneOf(status)) => h(`span.badge.${tone}`, text);
export const when = (time) => h("time.muted", { datetime: time, title: time }, clock(time));
export const clipped = (text) => h("span.clip", { title: text }, text);

export const heading = (title, subtitle, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", subtitle)), h("div.row", actions));

export const card = (title, body, ...extras) =>
  h("section.card", title && h("header", h("h2", title), h("div.row", extras)), body);

export const notice = (tone, text, ...actions) => h(`div.notice.${tone}`, icon("notice"), h("div", text), actions);
export const empty = (title, text, ...next) => h("div.empty", h("h2", title), h("p", text), next);
export const command = (text) => h("span.command", copyable(text));

export const facts = (pairs) =>
  h(
    "dl.facts.padded",
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

export const field = (label, control, hint) => h("label.field", label, control, hint && h("small", hint));

/** `choices` are [value, text]. */
export function select(attributes, choices, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, choices.map(option));
}

export const toasts = h("div.toasts.stack", { role: "status" });

export function toast(tone, text) {
  const element = notice(tone, text);
  toasts.append(element);
  setTimeout(() => element.remove(), 6000);
}

/** Takes no second click while `work` runs, and shows its error. */
export function button(style, label, work, attributes = {}) {
  let busy = false;
  const onclick = async () => {
    if (busy) return;
    busy = true;
    try {
      await work();
    } catch (error) {
      toast("bad", error.message);
    }
    busy = false;
  };
  return h(`button${style}`, { type: "button", onclick, ...attributes }, label);
}

/** A button that the read-only token cannot use. */
export const action = (style, label, work) =>
  button(style, label, work, session.read_only ? { disabled: true, title: "This token is read-only" } : {});

export function copyButton(text, label = icon("copy")) {
  const copy = async () => {
    if (!navigator.clipboard) throw new Error("The browser allows copying only over HTTPS or on localhost.");
    await navigator.clipboard.writeText(text);
    toast("good", "Copied");
  };
  return button(".quiet", label, copy, { "aria-label": "Copy" });
}

export const copyable = (text) => h("span.copyable", h("code", text), copyButton(text));

/** `columns` maps each heading to a cell's maker. A click on a row follows its first link. */
export function table(columns, items) {
  const onclick = (event) => {
    if (!event.target.closest("a, button, input") && !getSelection().toString()) {
      event.currentTarget.querySelector("a")?.click();
    }
  };
  const row = (item) => {
    const cells = Object.values(columns).map((cell) => h("td", cell(item)));
    return h(cells.some((cell) => cell.querySelector("a")) ? "tr.linked" : "tr", { onclick }, cells);
  };
  const headings = Object.keys(columns).map((name) => h("th", { scope: "col" }, name));
  return h("div.scroll", h("table", h("thead", h("tr", headings)), h("tbody", items.map(row))));
}
