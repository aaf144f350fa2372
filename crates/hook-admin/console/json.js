// Shows JSON from its own tokens, so numbers keep their digits and members their order and repeats.
// Nothing recurses on depth, and only what is unfolded is built.

import { fill, h } from "./dom.js";
import { plural } from "./format.js";

const MEMBERS_AT_ONCE = 200;
const LINES_UNFOLDED = 400;
const DEPTH_UNFOLDED = 5;
const TEXT_AT_ONCE = 20_000;

function stringEnd(text, start) {
  let at = start + 1;
  while (text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
  return at + 1;
}

/** `text` is valid JSON. A node has a `token`, and `members` if that is a bracket. */
function parse(text) {
  const open = [{ token: "[", members: [] }];
  const tokens = /[{}[\]"]|[^\s,:{}[\]"]+/g;
  let key;
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    if (match[0] === '"') tokens.lastIndex = stringEnd(text, match.index);
    const token = text.slice(match.index, tokens.lastIndex);
    if (token === "}" || token === "]") open.pop();
    else if (open.at(-1).token === "{" && !key) key = token;
    else {
      const node = { key, token, members: token === "{" || token === "[" ? [] : null };
      open.at(-1).members.push(node);
      if (node.members) open.push(node);
      key = undefined;
    }
  }
  return open[0].members[0];
}

/** `draw(from, to)` of a long sequence, a step at a time. */
function inSteps(length, step, draw, from = 0) {
  const to = from + step;
  const onclick = (event) => event.target.replaceWith(h("span", inSteps(length, step, draw, to)));
  return [draw(from, to), to < length && h("button.quiet", { type: "button", onclick }, "Show more")];
}

// The marks that reorder text could make a value look like another.
const spelled = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (c) => `\\u${c.charCodeAt(0).toString(16)}`);
const longText = (text) => inSteps(text.length, TEXT_AT_ONCE, (from, to) => spelled(text.slice(from, to)));

function draw({ key, token, members }, depth, budget) {
  const label = key && [h("span.token.accent", longText(key)), ": "];
  if (!members) {
    const tone = token[0] === '"' ? "good" : /^[tfn]/.test(token) ? "warn" : "info";
    return h("div", label, h(`span.token.${tone}`, longText(token)));
  }
  const closing = token === "{" ? "}" : "]";
  if (!members.length) return h("div", label, token + closing);
  const inner = h("div.members");
  const unfold = () => {
    const some = (from, to) => members.slice(from, to).map((member) => draw(member, depth + 1, budget));
    if (!inner.firstChild) fill(inner, inSteps(members.length, MEMBERS_AT_ONCE, some));
  };
  const open = depth === 0 || (depth < DEPTH_UNFOLDED && members.length <= budget.lines);
  if (open) {
    budget.lines -= members.length;
    unfold();
  }
  const folded = h("span.folded.muted", ` ${plural(members.length, "member")} ${closing}`);
  return h("details", { open, ontoggle: unfold }, h("summary", label, token, folded), inner, closing);
}

export function jsonViewer(text) {
  try {
    JSON.parse(text);
  } catch {
    return h("pre.json", longText(text));
  }
  return h("div.json", draw(parse(text), 0, { lines: LINES_UNFOLDED }));
}
