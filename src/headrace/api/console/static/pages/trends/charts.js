// The charts of one answer of the trend API, with one time axis and one cursor.
import { html, useLayoutEffect, useMemo, useRef, useState } from "../../lib/preact.js";
import { Chart } from "./chart.js";
import { booleanScale, numberScale, stateScale } from "./scale.js";
import { concerns, limitOn, pointsInView } from "./series.js";
import { offsetText, timeText, timeTicks } from "./time.js";

const COLOURS = 6;
const RIGHT_PX = 16;
const CHARACTER_PX = 6.5;
const TIME_TICK_PX = 80;
const VALUE_TICK_PX = 26;
const STATE_PX = 22;
const FRACTIONS_BELOW_MS = 120_000;
// These have another unit than their signal.
const DERIVED = ["count", "changes", "coverage", "integral", "timeInState", "sum", "increase", "stddev"];

/** With `overlaid`, numbers of one unit share a chart. `tools(series)` goes beside each name. */
export function Charts({ trend, zone, fn, overlaid, sloped, tools, onZoom }) {
  const frame = useRef();
  const [frameWidth, setFrameWidth] = useState(0);
  const [cursor, setCursor] = useState(null);
  const [selection, setSelection] = useState(null);
  const [preview, setPreview] = useState(null);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setFrameWidth(contentRect.width));
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);

  const panes = useMemo(() => panesOf(trend, fn, overlaid), [trend, fn, overlaid]);
  const axis = useMemo(() => {
    const range = preview ?? [trend.from, trend.to];
    const longest = Math.max(
      4,
      ...panes.flatMap(({ scale }) => scale.ticks.map(({ label }) => label.length)),
    );
    const left = Math.ceil(20 + longest * CHARACTER_PX);
    const width = Math.max(frameWidth - left - RIGHT_PX, 1);
    return { range, left, width, now: trend.now, ticks: timeTicks(...range, width / TIME_TICK_PX, zone) };
  }, [panes, preview, frameWidth, zone]);

  const time = cursor ?? Math.min(trend.to, trend.now);
  const chart = (pane) => html`<${Chart} key=${pane.key} pane=${pane} axis=${axis} sloped=${sloped} tools=${tools}
    cursor=${cursor} selection=${selection}
    onCursor=${setCursor} onSelect=${setSelection} onPreview=${setPreview} onZoom=${onZoom} />`;
  return html`<div ref=${frame} class="charts">
    <p class="chart-time small muted">
      Values at <time>${timeText(time, zone, trend.to - trend.from < FRACTIONS_BELOW_MS)}</time>
      ${` ${zone}`}${zone !== "UTC" && ` (UTC${offsetText(time, zone)})`}
    </p>
    <div class="divided">${frameWidth > 0 && panes.map(chart)}</div>
  </div>`;
}

function panesOf({ series: all, alarms, from, now }, fn, overlaid) {
  const groups = new Map();
  const isDerived = DERIVED.includes(fn);
  all.forEach((given, at) => {
    const colour = `var(--series-${(at % COLOURS) + 1})`;
    const series = { ...given, colour, figure: fn, isDerived, unit: isDerived ? null : given.unit };
    series.points = pointsInView(given, from, now).map(asDoubles);
    const key =
      overlaid && series.kind === "number" ? `unit ${series.unit}` : `${series.kind} ${series.signal}`;
    groups.set(key, [...(groups.get(key) ?? []), series]);
  });
  const height = [280, 180][groups.size - 1] ?? 120;
  return [...groups].map(([key, series]) => {
    const own = alarms.filter((alarm) => series.some((each) => concerns(alarm, each)));
    const title = [...new Set(series.map(({ label }) => label))].join(", ");
    return { key, title, series, alarms: own, ...scaled(series, own, height) };
  });
}

/** An integer beyond 2^53 arrives as its digits, which a chart has no use for. */
function asDoubles(point) {
  const members = Object.entries(point).map(([name, value]) => [
    name,
    value?.rawJSON ? Number(value.rawJSON) : value,
  ]);
  return Object.fromEntries(members);
}

function scaled(series, alarms, height) {
  const values = series
    .flatMap(({ points }) => points.flatMap(({ value, held, min, max }) => [value, held, min, max]))
    .filter((value) => value != null);
  if (series[0].kind === "number") {
    const raised = series[0].isDerived ? [] : alarms.filter(({ active }) => active.length);
    const limits = raised.flatMap((alarm) => series.flatMap((each) => limitOn(each, alarm)?.value ?? []));
    return { height, scale: numberScale([...values, ...limits], Math.round(height / VALUE_TICK_PX)) };
  }
  const scale = series[0].kind === "boolean" ? booleanScale() : stateScale(values);
  return { height: Math.max(scale.ticks.length, 2) * STATE_PX + 10, scale };
}
