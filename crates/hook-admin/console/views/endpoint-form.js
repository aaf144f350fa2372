// The dialogs that create and change an endpoint.

import { path, send } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { go, link } from "../route.js";
import { command, field } from "../widgets.js";

const list = (text) =>
  text
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);

function showSecret({ name, secret }) {
  const text = `Give it to the service behind ${name}, which verifies requests with it. It is shown only now.`;
  const { form } = ask({ title: "Signing secret", body: [h("p.muted", text), command(secret)] });
  form.parentElement.addEventListener("close", () => go(link("endpoints", name)));
}

function headersOf(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  if (lines.some((line) => !line.includes(":"))) throw new Error("A header is written as Name: value.");
  return lines.length
    ? Object.fromEntries(lines.map((line) => line.split(/:(.*)/, 2).map((part) => part.trim())))
    : null;
}

/** With no `old`, it creates one. */
export function endpointForm(old) {
  const input = (name, attributes) => h("input", { name, autocomplete: "off", ...attributes });
  const { events, filter, retry, timeout } = old?.options ?? {};
  const kept = old ? " Leave it empty to keep what is stored." : "";
  const submit = async (given) => {
    const options = { events: list(given.events), filter: given.filter || null, timeout: given.timeout || undefined };
    if (given.retry || old) options.retry = list(given.retry);
    const headers = headersOf(given.headers) ?? (given.clear ? {} : null);
    const change = { url: given.url || null, headers, options };
    const saved = await send(old ? "PATCH" : "POST", path`endpoints/${old?.name ?? given.name}`, change);
    if (saved.secret) showSecret(saved);
    else go(link("endpoints", saved.name));
  };
  const body = [
    !old &&
      field(
        "Name",
        input("name", { required: true, placeholder: "billing" }),
        "Lower-case letters, digits and hyphens.",
      ),
    field(
      "URL",
      input("url", { type: "url", required: !old, placeholder: old ? `${old.host}/…` : "https://" }),
      `Only its host is ever shown again.${kept}`,
    ),
    field(
      "Events",
      input("events", { value: events?.join(", "), placeholder: "stripe:invoice.*, github:push" }),
      "All events, if it is empty.",
    ),
    field(
      "Filter",
      input("filter", { value: filter, placeholder: "data.amount > 0" }),
      "An optional CEL expression over the envelope.",
    ),
    h(
      "div.halves",
      field(
        "Waits between attempts",
        input("retry", { value: retry?.map(duration).join(", "), placeholder: "1m, 5m, 30m, 2h, 12h" }),
      ),
      field("Timeout", input("timeout", { value: timeout && duration(timeout), placeholder: "30s" })),
    ),
    field(
      "Extra headers",
      h("textarea", { name: "headers", rows: 2, placeholder: "Authorization: Bearer …" }),
      `One on each line, stored encrypted.${kept}`,
    ),
    old && h("label.row.muted", input("clear", { type: "checkbox" }), "Remove the stored headers"),
  ];
  ask({ title: old ? `Edit ${old.name}` : "New endpoint", body, confirm: old ? "Save" : "Create", submit });
}

export function rotateForm({ name }) {
  ask({
    title: `Rotate the secret of ${name}`,
    body: field(
      "Overlap",
      h("input", { name: "overlap", value: "24h" }),
      "For this long, requests carry the signatures of both secrets.",
    ),
    confirm: "Rotate",
    submit: async (given) => showSecret(await send("POST", path`endpoints/${name}/rotate`, given)),
  });
}
