// An event's story, in words.

import { h } from "../dom.js";
import { clock, number } from "../format.js";
import { link } from "../route.js";
import { toneOf, when } from "../widgets.js";

const step = (tone, title, time, detail, reply) =>
  h(`li.${tone}`, time && when(time), h("strong", title), h("p.muted", detail), reply && h("pre.reply", reply));

function copySteps(copy, position) {
  const times = copy.copies > 1 ? `, ${copy.copies} times at once` : "";
  const received = (detail) => step("accent", `Received${position ? " again" : ""}${times}`, copy.timestamp, detail);
  if (copy.status === "duplicate") return received("A duplicate, so it went no further.");
  const stored = received("Verified and stored.");
  if (copy.in_core) return [stored, step("info", "Relayed", null, "Consumers of core can read it.")];
  if (copy.status === "coalesced") {
    const newer = h("a", { href: link("events", copy.replaced_by) }, "a newer event");
    return [stored, step("plain", "Coalesced", null, ["The source's cooldown replaced it with ", newer, "."])];
  }
  return [stored, step("warn", "Waiting", null, "The relay has not reached it yet, or a cooldown holds it.")];
}

export const attemptSummary = ({ http_status, outcome, error, duration_ms }) =>
  `${http_status ? `HTTP ${http_status}` : (error ?? outcome)} after ${number(duration_ms)} ms`;

function deliveryStep({ endpoint, replay, status, attempt, reason, next_due, timestamp }, isLatest) {
  if (!attempt && !isLatest && (status === "pending" || status === "processing")) return null;
  const title = {
    pending: attempt ? `Attempt at ${endpoint} failed` : `Queued for ${endpoint}`,
    processing: `Sending to ${endpoint}`,
    completed: `Delivered to ${endpoint}`,
    failed: `Gave up on ${endpoint}`,
    filtered: `Left out by the filter of ${endpoint}`,
    cancelled: `Cancelled for ${endpoint}`,
  }[status];
  const detail = [
    attempt ? `Attempt ${attempt.number}: ${attemptSummary(attempt)}` : reason,
    isLatest && next_due && `The next attempt is due at ${clock(next_due)}`,
  ];
  return step(
    toneOf(status),
    `${title}${replay ? " (replay)" : ""}`,
    timestamp,
    detail.filter(Boolean).join(". "),
    attempt?.reply,
  );
}

export function timeline({ event, copies, deliveries, core_replays }) {
  const latest = new Map(deliveries.map((delivery) => [`${delivery.endpoint} ${delivery.replay}`, delivery]));
  const last = new Set(latest.values());
  const steps = [
    ...copies.map((copy, position) => [copy.timestamp, copySteps(copy, position)]),
    ...deliveries.map((delivery) => [delivery.timestamp, deliveryStep(delivery, last.has(delivery))]),
  ].sort(([a], [b]) => Date.parse(a) - Date.parse(b));
  const hint = ["No endpoint has taken it so far. ", h("a", { href: link("endpoints") }, "Endpoints")];
  return h(
    "ol.timeline",
    steps.map(([, element]) => element),
    core_replays.map((id) => step("info", "Replayed into core", null, id)),
    event.in_core && !deliveries.length && step("plain", "No deliveries", null, hint),
  );
}
