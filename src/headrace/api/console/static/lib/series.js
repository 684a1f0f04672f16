// What the console remembers between polls: rates from totals, and the recent past for sparklines.
import { useMemo, useRef } from "./preact.js";

const RATE_SPAN_MS = 10_000;
const RECENT_MAX = 60;

/** `{name: per second}` over the last few polls of `data`, where `totals(data)` is `{name: total}`. */
export function useRates(data, totals) {
  const samples = useRef([]).current;
  return useMemo(() => {
    if (!data) return {};
    const now = { time: performance.now(), totals: totals(data) };
    while (samples.length > 1 && now.time - samples[0].time > RATE_SPAN_MS) samples.shift();
    const then = samples[0];
    samples.push(now);
    if (!then) return {};
    const perSecond = (total, earlier = total) =>
      (Math.max(total - earlier, 0) * 1000) / (now.time - then.time);
    return Object.fromEntries(
      Object.entries(now.totals).map(([name, total]) => [name, perSecond(total, then.totals[name])]),
    );
  }, [data]);
}

/** The latest values of `data`, oldest first. */
export function useRecent(data) {
  const recent = useRef([]);
  return useMemo(() => (recent.current = [...recent.current, data].slice(-RECENT_MAX)), [data]);
}
