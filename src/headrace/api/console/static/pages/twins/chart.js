// One attribute over time, drawn by uPlot. Where rows are buckets, a band shows their least and greatest.
import { dateTime, measure, NOTHING } from "../../lib/format.js";
import { useLibrary } from "../../lib/libraries.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../../lib/preact.js";
import { colour as themed, theme } from "../../lib/theme.js";

const COLOURS = 6;
const STATES = { 0: "false", 1: "true" };
const LONE_POINT_MARGIN_MS = 60_000;
const DAY = "{YYYY}-{MM}-{DD}";
// For each tick spacing in ms: the label, and the second line that a new year, month or day adds.
const TIME_LABELS = [
  [365 * 86_400_000, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86_400_000, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86_400_000, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60_000, "{HH}:{mm}", `\n${DAY}`, null, `\n${DAY}`, null, null, null, 1],
  [1000, "{HH}:{mm}:{ss}", `\n${DAY}`, null, `\n${DAY}`, null, null, null, 1],
  [1, "{ss}.{fff}", `\n${DAY} {HH}:{mm}`, null, null, null, "\n{HH}:{mm}", null, 1],
];

/** uPlot's columns: the times, then the value, least and greatest of each dataset. */
function toColumns(rows) {
  const datasets = [...new Set(rows.map((row) => row.datasetId))];
  const times = [...new Set(rows.map((row) => Date.parse(row.time)))].sort((a, b) => a - b);
  const index = new Map(times.map((time, at) => [time, at]));
  const columns = Array.from({ length: 3 * datasets.length }, () => times.map(() => null));
  for (const row of rows) {
    const first = 3 * datasets.indexOf(row.datasetId);
    [row.value, row.min, row.max].forEach((value, at) => {
      if (typeof value === "number" || typeof value === "boolean")
        columns[first + at][index.get(Date.parse(row.time))] = Number(value);
    });
  }
  return [times, ...columns];
}

function options(uPlot, { datasets, colour, stepped, onCursor, onZoom }) {
  const axis = {
    stroke: themed("muted"),
    font: `11px ${themed("sans")}`,
    ticks: { show: false },
    grid: { stroke: themed("line"), width: 1 },
  };
  const strokes = Array.from({ length: datasets }, (_, at) =>
    themed(`series-${((colour + at) % COLOURS) + 1}`),
  );
  const edge = { width: 0, spanGaps: true, points: { show: false } };
  const paths = stepped ? uPlot.paths.stepped({ align: 1 }) : uPlot.paths.linear();
  function selected(plot) {
    const { left, width } = plot.select;
    if (width > 4) onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
    plot.setSelect({ width: 0, height: 0 }, false);
  }
  return {
    ms: 1,
    legend: { show: false },
    padding: [8, 24, 0, 0],
    cursor: { y: false, drag: { setScale: false }, points: { show: false } },
    scales: {
      x: {
        range: (_, least, most) =>
          most > least ? [least, most] : [least - LONE_POINT_MARGIN_MS, most + LONE_POINT_MARGIN_MS],
      },
    },
    axes: [
      { ...axis, size: 36, space: 80, values: TIME_LABELS, grid: { show: false } },
      {
        ...axis,
        size: 60,
        space: 26,
        values: (_, ticks) => ticks.map((tick) => (stepped ? (STATES[tick] ?? "") : measure(tick))),
      },
    ],
    series: [
      {},
      ...strokes.flatMap((stroke) => [
        { stroke, width: 1.5, spanGaps: true, paths, points: { size: 4, fill: stroke } },
        edge,
        edge,
      ]),
    ],
    bands: strokes.map((stroke, at) => ({ series: [3 * at + 3, 3 * at + 2], fill: `${stroke}30` })),
    hooks: { setCursor: [(plot) => onCursor(plot.cursor.idx)], setSelect: [selected] },
  };
}

export function Chart({ name, rows, colour, stepped, height, onZoom }) {
  const uPlot = useLibrary("uPlot");
  const [frame, plot] = [useRef(), useRef()];
  const [cursor, setCursor] = useState(null);
  const columns = useMemo(() => toColumns(rows), [rows]);
  const datasets = (columns.length - 1) / 3;

  useLayoutEffect(() => {
    if (!uPlot) return;
    const size = () => ({ width: frame.current.clientWidth, height });
    const settings = options(uPlot, { datasets, colour, stepped, onCursor: setCursor, onZoom });
    plot.current = new uPlot({ ...settings, ...size() }, columns, frame.current);
    const observer = new ResizeObserver(() => plot.current.setSize(size()));
    observer.observe(frame.current);
    return () => {
      observer.disconnect();
      plot.current.destroy();
    };
  }, [uPlot, theme.use(), datasets, colour, stepped, height]);
  useEffect(() => plot.current?.setData(columns), [columns]);

  const [times, ...series] = columns;
  const at = Math.min(cursor ?? Infinity, times.length - 1);
  const reading = (value) => (stepped && STATES[value]) || measure(value);
  const values = series.filter((_, column) => column % 3 === 0).map((column) => reading(column[at]));
  return html`<figure class="chart" aria-label="History of ${name}">
    <figcaption class="row">
      <h3 class="clipped">${name}</h3>
      <span class="last muted small">${dateTime(times[at])}${"min" in rows[0] && " · mean"}</span>
      <strong>${values.join(" · ") || NOTHING}</strong>
    </figcaption>
    <div ref=${frame} style=${{ height: `${height}px` }}></div>
  </figure>`;
}
