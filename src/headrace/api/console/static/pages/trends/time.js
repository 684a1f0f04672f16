// Times in a chosen zone, and the ticks of a time axis. An instant and a wall time are both milliseconds.
const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const MONTH = 30.44 * DAY;
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
  ...[1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 12_000].map((count) => count * MONTH),
];
const FIRST_MONDAY = 4 * DAY;
const MONTH_NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

export const BROWSER_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const ZONES = [...new Set([BROWSER_ZONE, "UTC", ...Intl.supportedValuesOf("timeZone")])];

const formats = new Map();

function offsetFormat(timeZone) {
  if (!formats.has(timeZone))
    formats.set(timeZone, new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" }));
  return formats.get(timeZone);
}

export function isZone(name) {
  try {
    return Boolean(offsetFormat(name));
  } catch {
    return false;
  }
}

/** Such as `+05:45`. */
export const offsetText = (time, zone) =>
  offsetFormat(zone)
    .format(time)
    .match(/[+-]\d\d:\d\d/)?.[0] ?? "+00:00";

function offsetOf(time, zone) {
  const [hours, minutes] = offsetText(time, zone).split(":");
  return hours * HOUR + `${hours[0]}${minutes}` * MINUTE;
}

const wallOf = (time, zone) => time + offsetOf(time, zone);
const instantOf = (wall, zone) => wall - offsetOf(wall - offsetOf(wall, zone), zone);

/** `2026-01-31T14:05:09.250`, as the clocks of the zone show it. */
export const wallText = (time, zone) => new Date(wallOf(time, zone)).toISOString().slice(0, -1);
export function parseWall(text, zone) {
  const wall = Date.parse(`${text}Z`);
  return Number.isNaN(wall) ? NaN : instantOf(wall, zone);
}

export const rfc3339 = (time, zone) => wallText(time, zone) + offsetText(time, zone);
export const timeText = (time, zone, withFraction) =>
  wallText(time, zone)
    .replace("T", " ")
    .slice(0, withFraction ? undefined : -4);

/** `[{time, label, date}]`, about `count` at most. `date` is set where it differs from the tick before. */
export function timeTicks(from, to, count, zone) {
  const step = STEPS.find((each) => (to - from) / each <= count) ?? STEPS.at(-1);
  const times = [...new Set(tickTimes(from, to, step, zone))].filter((time) => time >= from && time <= to);
  const ticks = times.map((time) => ({ time, ...labels(wallText(time, zone), step) }));
  return ticks.map((tick, at) => (tick.date === ticks[at - 1]?.date ? { ...tick, date: "" } : tick));
}

function* tickTimes(from, to, step, zone) {
  const [first, last] = [wallOf(from, zone), wallOf(to, zone)];
  if (step >= MONTH) {
    const [date, months] = [new Date(first), Math.round(step / MONTH)];
    const start = Math.floor((date.getUTCFullYear() * 12 + date.getUTCMonth()) / months) * months;
    for (let month = start, wall = first; wall <= last; month += months)
      yield instantOf((wall = Date.UTC(2000, month - 24_000)), zone);
  } else if (step > HOUR) {
    for (let wall = first - ((first - FIRST_MONDAY) % step); wall <= last; wall += step)
      yield instantOf(wall, zone);
  } else {
    // These keep their length when the clocks change, so the hour that comes twice has its own tick.
    for (let time = from - (first % step); time <= to; time += step) yield Math.round(time);
  }
}

function labels(text, step) {
  const [date, clock] = text.split("T");
  const [year, month, day] = [date.slice(0, -6), MONTH_NAMES[date.slice(-5, -3) - 1], Number(date.slice(-2))];
  if (step >= 12 * MONTH) return { label: year, date: "" };
  if (step >= MONTH) return { label: month, date: year };
  if (step >= DAY) return { label: `${day} ${month}`, date: year };
  return { label: clock.slice(0, step >= MINUTE ? 5 : step >= SECOND ? 8 : 12), date };
}
