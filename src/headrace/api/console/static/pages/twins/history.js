// A twin's history, in the charts of the trend page.
import { Button, Select } from "../../components/controls.js";
import { Loaded } from "../../components/states.js";
import { Table } from "../../components/table.js";
import { NOTHING } from "../../lib/format.js";
import { adjust, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { AddAlarm } from "../trends/add-alarm.js";
import { parseSignal, signalOf, trendLink } from "../trends/link.js";
import { firstSignals } from "../trends/picker.js";
import { timeText } from "../trends/time.js";
import { askedIn } from "../trends/toolbar.js";
import { Trend, zoneIn } from "../trends/trend.js";
import { shown } from "./entity.js";

const CHARTS_MAX = 4;
const TABLE_ROWS = 20;

/** `signals` are the twin's, as the API lists them. */
export function History({ id: entity, signals }) {
  const { query } = place.use();
  const { attribute = "", timezone } = query;
  const first = firstSignals(signals, CHARTS_MAX);
  const charted = attribute
    ? [{ label: attribute, ...signals.find((each) => each.attribute === attribute), attribute }]
    : first;
  const chosen = charted.map((each) => ({ entity, attribute: each.attribute }));
  const options = [
    ["", first.length < signals.length ? `${first.length} of ${signals.length}` : "All"],
    ...signals.map((each) => [each.attribute, each.label]),
  ];
  const tools = html`<${Select} label="Attribute" inline options=${options} value=${attribute}
      onValue=${(name) => adjust({ attribute: name })} />
    <${Button} icon="trend" label="Open in Trends"
      href=${trendLink(chosen, { ...askedIn(query), timezone })} />`;
  const missing = (signal) =>
    html`<p class="padded muted"><strong>${parseSignal(signal).attribute}</strong> has no history.</p>`;
  return html`<${Trend} title="History" signals=${chosen.map(signalOf)} tools=${tools} missing=${missing}
    seriesTools=${(series) => html`<${AddAlarm} series=${series} />`}>
    ${charted.length === 1 && html`<${Latest} key=${charted[0].attribute} entity=${entity} ...${charted[0]} />`}
  <//>`;
}

function Latest({ entity, attribute, label }) {
  const { query } = place.use();
  const [{ from, to }, timezone] = [query, zoneIn(query)];
  const polled = usePolled(
    "twins/history",
    { entity, attribute, from, to, timezone, last: TABLE_ROWS },
    5000,
  );
  const columns = [
    { label: "Latest samples", cell: (row) => timeText(Date.parse(row.time), timezone) },
    { label, kind: "name", cell: (row) => shown(row.value).slice(0, 500) },
    { label: "Quality", kind: "muted", cell: (row) => shown(row.quality ?? NOTHING) },
  ];
  const content = (rows) =>
    rows.length
      ? html`<${Table} label="Latest samples" columns=${columns} rows=${rows.toReversed()} />`
      : html`<p class="padded muted"><strong>${label}</strong> has no samples in this range.</p>`;
  return html`<div><${Loaded} from=${polled}>${content}<//></div>`;
}
