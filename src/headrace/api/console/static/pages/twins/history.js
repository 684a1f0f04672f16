// A twin's history. The server buckets it, so a chart costs the same however long the range is.
import { Action } from "../../components/actions.js";
import { Button, Choices, Select } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { Table } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { saveCsv } from "../../lib/csv.js";
import { dateTime, NOTHING, plural } from "../../lib/format.js";
import { adjust, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useRef } from "../../lib/preact.js";
import { Chart } from "./chart.js";
import { shown } from "./entity.js";

const CHARTS_MAX = 4;
const CHART_POINTS = 600;
const TABLE_ROWS = 20;
const RANGES = [
  ["now-15m", "15 min"],
  ["now-1h", "1 h"],
  ["now-1d", "24 h"],
  ["now-7d", "7 d"],
  ["now-30d", "30 d"],
  ["", "All"],
];
const FUNCTIONS = [
  ["", "avg, min, max"],
  ...["twavg", "integral", "increase", "timeInState", "changes", "coverage"].map((name) => [name, name]),
  ...["sum", "count", "first", "last", "stddev", "median", "p95"].map((name) => [name, name]),
];
const BUCKETS = [
  ["", "Automatic"],
  ["15m", "15 minutes"],
  ["1h", "Hour"],
  ["1d", "Day"],
  ["1w", "Week"],
  ["1mo", "Month"],
];
// The address may give these as well, under the API's names.
const OPTIONS = ["timezone", "offset", "maxGap", "rollover", "state", "unit"];

/** What the charts ask for besides their range. Days are those of the browser's zone. */
function figures(asked) {
  const { fn, bucket } = asked;
  if (!fn && !bucket) return { points: CHART_POINTS, fn: "avg,min,max" };
  return {
    ...(bucket ? { bucket } : { points: CHART_POINTS }),
    fn: fn || "avg,min,max",
    timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    ...(fn === "timeInState" && { state: "true" }),
    ...Object.fromEntries(OPTIONS.filter((name) => asked[name]).map((name) => [name, asked[name]])),
  };
}

export function History({ id, properties }) {
  const asked = place.use().query;
  const { attribute = "", from = "", to = "", fn = "", bucket = "" } = asked;
  const names = (list) => [...new Set(list.map(({ name }) => name))];
  const [numbers, switches] = ["number", "boolean"].map((kind) =>
    names(properties.filter(({ value }) => typeof value === kind)),
  );
  const plottable = [...new Set([...numbers, ...switches])];
  const charted = attribute
    ? [attribute]
    : plottable.length
      ? plottable.slice(0, CHARTS_MAX)
      : [properties[0].name];
  const labelOf = (name) => properties.find((each) => each.name === name)?.label ?? name;
  const options = [
    ["", plottable.length > CHARTS_MAX ? `The first ${CHARTS_MAX}` : "All numbers"],
    ...names(properties).map((name) => [name, labelOf(name)]),
  ];

  const query = (name) => ({ entity: id, attribute: name, from, to });

  const drawn = useRef(); // the span of time that the charts show
  const zoom = (start, end) => adjust({ from: Math.floor(start), to: Math.ceil(end) });
  function move(startBy, endBy) {
    const [start, end] = to ? [Number(from), Number(to)] : (drawn.current ?? []);
    if (end > start) zoom(start + startBy * (end - start), end + endBy * (end - start));
  }

  async function save() {
    const rows = await get("twins/history", { ...query(attribute), ...(fn || bucket ? figures(asked) : {}) });
    saveCsv(`${id}-history`, rows);
    return `Exported ${plural(rows.length, "row")}.`;
  }

  const tools = html`<${Select} label="Attribute" inline options=${options} value=${attribute}
    onValue=${(name) => adjust({ attribute: name })} />
    <${Action} icon="download" label="Export as CSV" run=${save} />`;
  return html`<${Card} title="History" tools=${tools}>
    <div class="toolbar row">
      <${Choices} label="Range" options=${RANGES} value=${from}
        onValue=${(start) => adjust({ from: start, to: null })} />
      <${Select} label="Function" inline options=${FUNCTIONS} value=${fn}
        onValue=${(name) => adjust({ fn: name })} />
      <${Select} label="Bucket" inline options=${BUCKETS} value=${bucket}
        onValue=${(length) => adjust({ bucket: length })} />
      <div class="row last joined">
        <${Button} kind="quiet" icon="left" label="Earlier" onClick=${() => move(-0.5, -0.5)} />
        <${Button} kind="quiet" icon="minus" label="Zoom out" onClick=${() => move(-0.5, 0.5)} />
        <${Button} kind="quiet" icon="plus" label="Zoom in" onClick=${() => move(0.25, -0.25)} />
        <${Button} kind="quiet" icon="right" label="Later" onClick=${() => move(0.5, 0.5)} />
      </div>
    </div>
    <div class="divided">
      ${charted
        .filter((name) => plottable.includes(name))
        .map(
          (
            name,
            at,
          ) => html`<${Series} key=${name} name=${labelOf(name)} colour=${at}
          query=${{ ...query(name), ...figures(asked) }}
          stepped=${!fn && switches.includes(name)} height=${charted.length === 1 ? 300 : 130}
          onZoom=${zoom} drawn=${at ? {} : drawn} />`,
        )}
      ${
        charted.length === 1 &&
        html`<${Latest} key="latest ${charted[0]}" name=${labelOf(charted[0])} query=${query(charted[0])} />`
      }
    </div>
  <//>`;
}

function useHistory(query) {
  return usePolled("twins/history", query, query.to ? 60_000 : 5000);
}

function Series({ name, query, drawn, ...chart }) {
  const history = useHistory(query);
  function content(rows) {
    if (!rows.length)
      return html`<p class="padded muted"><strong>${name}</strong> has no history in this range.</p>`;
    drawn.current = [rows[0], rows.at(-1)].map((row) => Date.parse(row.time));
    return html`<${Chart} name=${name} rows=${rows} ...${chart} />`;
  }
  return html`<div aria-busy=${history.stale}><${Loaded} from=${history}>${content}<//></div>`;
}

function Latest({ name, query }) {
  const columns = [
    { label: "Latest samples", cell: (row) => dateTime(row.time) },
    { label: name, kind: "name", cell: (row) => shown(row.value).slice(0, 500) },
    { label: "Quality", kind: "muted", cell: (row) => shown(row.quality ?? NOTHING) },
  ];
  const content = (rows) =>
    rows.length
      ? html`<${Table} label="Latest samples" columns=${columns} rows=${rows.toReversed()} />`
      : html`<p class="padded muted">There are no samples to list.</p>`;
  return html`<div><${Loaded} from=${useHistory({ ...query, last: TABLE_ROWS })}>${content}<//></div>`;
}
