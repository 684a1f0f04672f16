// Numbers, sizes and times as people read them.
export const NOTHING = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => (value == null ? NOTHING : whole.format(value));
export const short = (value) => (value < 10_000 ? count(value) : compact.format(value));
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
/** A rate is null or undefined until it has been measured, and so is a sum that has such a rate in it. */
export const sumOfRates = (rates) => (rates.some((each) => each == null) ? null : sum(rates));

export function rate(perSecond) {
  if (perSecond == null) return NOTHING;
  return `${perSecond > 0 && perSecond < 9.95 ? perSecond.toFixed(1) : short(perSecond)}/s`;
}

export function bytes(size) {
  if (size == null) return NOTHING;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  const scaled = size / 1024 ** power;
  return `${power && scaled < 10 ? scaled.toFixed(1) : Math.round(scaled)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86_400) return `${Math.floor(seconds / 3600)} h`;
  return `${count(Math.floor(seconds / 86_400))} days`;
}

/** `time` is milliseconds or ISO 8601, here and below. */
export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (Math.abs(seconds) < 2) return "just now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

/** `2026-01-31 14:05:09.250`, in the browser's time zone. */
function local(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().replace("T", " ").slice(0, -1);
}

export const dateTime = (time) => local(time).slice(0, -4);
export const clock = (time) => local(time).slice(-12);

/** Any JSON value on one line. */
export const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** `queueFull`, `queue_full` and `queue-full` as "queue full". */
export const words = (name) => name.replace(/[_-]|(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase();
