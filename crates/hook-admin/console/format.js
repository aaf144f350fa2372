// Numbers and times for people.

const numbers = new Intl.NumberFormat("en");
const compacts = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export const number = (value) => numbers.format(value);
export const compact = (value) => compacts.format(value);
export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const words = (name) => name.replaceAll("_", " ");

/** In the browser's zone, with the day unless it is today. */
export function clock(time, seconds = true) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : DAY;
  return date.toLocaleString("en", { ...day, ...MINUTE, second: seconds ? "2-digit" : undefined });
}

/** PT1H30M becomes 1h30m, which the API takes too. */
export const duration = (text) => text.replace(/^PT/, "").toLowerCase();

export const providerId = (event) => event.dedup_key.replace(`${event.source}:`, "");
