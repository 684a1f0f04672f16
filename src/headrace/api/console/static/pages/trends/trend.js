// A trend with its tools, for the trend page and for a twin's. The server bounds the points of any range.
import { Action } from "../../components/actions.js";
import { Card } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { get } from "../../lib/api.js";
import { saveCsv } from "../../lib/csv.js";
import { plural } from "../../lib/format.js";
import { place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { Charts } from "./charts.js";
import { parseSignal } from "./link.js";
import { pointsInView } from "./series.js";
import { BROWSER_ZONE, isZone, rfc3339 } from "./time.js";
import { askedIn, Toolbar, zoom } from "./toolbar.js";

export const SIGNALS_MAX = 12;

export const zoneIn = ({ timezone }) => (timezone && isZone(timezone) ? timezone : BROWSER_ZONE);

/** `options` joins the toolbar, `seriesTools(series)` each legend, and `missing(signal)` stands for no chart. */
export function Trend({ title, signals, tools, options, seriesTools, missing, children }) {
  const { query } = place.use();
  const zone = zoneIn(query);
  const asked = { signal: signals, ...askedIn(query), timezone: query.timezone || zone };
  const polled = usePolled(
    signals.length ? "twins/trend" : null,
    asked,
    Number(query.to) < Date.now() ? 60_000 : 5000,
  );
  const trend = polled.data;
  const cannotSave = !trend?.series.length || polled.stale;

  const allTools = html`${tools}
    <${Action} disabled=${cannotSave} run=${() => saveSamples(trend, zone)}>Export samples<//>
    <${Action} icon="download" label="Export as CSV" disabled=${cannotSave}
      run=${async () => saveShown(trend, zone, asked.fn)} />`;
  const content = () => html`${
    trend.series.length > 0 &&
    html`<${Charts} trend=${trend} zone=${zone} fn=${asked.fn} overlaid=${query.layout === "overlaid"}
      sloped=${query.draw === "lines"} tools=${seriesTools} onZoom=${zoom} />`
  }
    ${!polled.stale && signals.filter((signal) => !trend.series.some((each) => each.signal === signal)).map(missing)}`;
  return html`<${Card} title=${title} tools=${allTools}>
    <${Toolbar} trend=${trend} zone=${zone}>${options}<//>
    <div class="divided">
      ${signals.length > 0 && html`<div aria-busy=${polled.stale}><${Loaded} from=${polled}>${content}<//></div>`}
      ${children}
    </div>
  <//>`;
}

const named = ({ entity, label, datasetId }) => ({ entity, signal: label, datasetId });

function save(name, rows) {
  if (!rows.length) throw new Error("There is nothing in this range to export.");
  saveCsv(name, rows);
  return `Exported ${plural(rows.length, "row")}.`;
}

/** A row for each point that is drawn. */
function saveShown({ series: all, from, now }, zone, fn) {
  const rows = all.flatMap((series) =>
    pointsInView(series, from, now).map(({ time, value, min, max, quality }) => ({
      time,
      ...named(series),
      value: series.kind === "boolean" && !series.bucket && value != null ? Boolean(value) : value,
      ...(series.bucket && {
        function: fn || (series.kind === "text" ? "last" : "avg"),
        bucket: series.bucket,
        min,
        max,
      }),
      quality,
    })),
  );
  const inOrder = rows.sort((a, b) => a.time - b.time);
  return save(
    "trend",
    inOrder.map((row) => ({ ...row, time: rfc3339(row.time, zone) })),
  );
}

/** Every sample of the range, up to the limit of one answer of history for each twin. */
async function saveSamples({ series: all, from, to }, timezone) {
  const rows = [];
  for (const entity of new Set(all.map((series) => series.entity))) {
    const own = all.filter((series) => series.entity === entity);
    const attribute = own.map((series) => parseSignal(series.signal).attribute);
    const asked = { entity, attribute, from: Math.floor(from), to: Math.ceil(to), timezone };
    for (const { time, value, quality, ...row } of await get("twins/history", asked)) {
      const label = own.find((series) => series.attribute === row.attribute)?.label ?? row.attribute;
      rows.push({ time, ...named({ ...row, label }), value, quality });
    }
  }
  return save(
    "samples",
    rows.sort((a, b) => Date.parse(a.time) - Date.parse(b.time)),
  );
}
