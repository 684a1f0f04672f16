// The range, the zone and the function of a trend. They are kept in the address, under the API's names.
import { Button, Choices, Field, Form, Select, useDraft } from "../../components/controls.js";
import { adjust, place } from "../../lib/place.js";
import { html, useState } from "../../lib/preact.js";
import { parseWall, wallText, ZONES } from "./time.js";

const RANGE_MS_MIN = 10;
const [EARLIEST, LATEST] = [Date.UTC(1900, 0), Date.UTC(2200, 0)];
const RANGES = [
  ["now-15m", "15 min"],
  ["now-1h", "1 h"],
  ["now-1d", "24 h"],
  ["now-7d", "7 d"],
  ["now-30d", "30 d"],
  ["", "All"],
];
const FUNCTIONS = [
  ["", "Values"],
  ...["avg", "min", "max", "sum", "count", "first", "last", "stddev", "median", "p95", "p99"],
  ...["twavg", "integral", "timeInState", "increase", "changes", "coverage"],
].map((each) => (Array.isArray(each) ? each : [each, each]));
const BUCKETS = [
  ["", "Automatic"],
  ["1m", "Minute"],
  ["15m", "15 minutes"],
  ["1h", "Hour"],
  ["8h", "Shift of 8 hours"],
  ["1d", "Day"],
  ["1w", "Week"],
  ["1mo", "Month"],
  ["1y", "Year"],
];
const GAPS = [
  ["", "Automatic"],
  ...["10s", "1m", "5m", "1h", "1d"].map((length) => [length, `Over ${length}`]),
  ["36500d", "Never"],
];
const ZONE_OPTIONS = ZONES.map((name) => [name, name]);
const DRAWINGS = [
  ["", "Steps"],
  ["lines", "Lines"],
];
// What only some functions take. The API refuses it for the others.
const OPTIONS = {
  state: { label: "State", of: ["timeInState"], initial: "true" },
  unit: { label: "Unit of time", of: ["integral", "timeInState"], placeholder: "1h" },
  rollover: { label: "Rollover", of: ["increase"], placeholder: "such as 65536" },
};

/** What the address asks of the trend API, besides its signals and its zone. */
export function askedIn({ from, to, fn, bucket, offset, maxGap, ...rest }) {
  const options = Object.entries(OPTIONS).filter(([, { of }]) => of.includes(fn));
  const given = Object.fromEntries(options.map(([name, { initial }]) => [name, rest[name] || initial]));
  return { from, to, fn, bucket, maxGap, offset: bucket && offset, ...given };
}

export function zoom(start, end) {
  const from = Math.min(Math.max(Math.floor(start), EARLIEST), LATEST);
  adjust({ from, to: Math.max(Math.min(Math.ceil(end), LATEST), from + RANGE_MS_MIN) });
}

/** `trend` is what is drawn, if anything is. */
export function Toolbar({ trend, zone, children }) {
  const { query } = place.use();
  const { from = "", to = "", fn = "", bucket = "", maxGap = "", draw = "" } = query;
  const isFixed = [from, to].every((edge) => /^-?\d{1,14}$/.test(edge));
  const range = isFixed ? [Number(from), Number(to)] : trend && [trend.from, trend.to];
  const move = (icon, label, startBy, endBy) => {
    const [start, end] = range ?? [];
    return html`<${Button} kind="quiet" icon=${icon} label=${label} repeats disabled=${!range}
      onClick=${() => zoom(start + startBy * (end - start), end + endBy * (end - start))} />`;
  };
  const select = (name, label, options, value) =>
    html`<${Select} label=${label} options=${options} value=${value}
      onValue=${(chosen) => adjust({ [name]: chosen })} />`;
  const options = Object.entries(OPTIONS).filter(([, { of }]) => of.includes(fn));
  const [isOpen, setOpen] = useState(Boolean(fn || bucket || maxGap || draw));

  return html`<div class="toolbar stack tight trend-tools">
    <div class="row">
      <${Choices} label="Range" options=${RANGES} value=${to ? null : from}
        onValue=${(start) => adjust({ from: start, to: null })} />
      <div class="row joined">
        ${move("left", "Earlier", -0.5, -0.5)} ${move("minus", "Zoom out", -0.5, 0.5)}
        ${move("plus", "Zoom in", 0.25, -0.25)} ${move("right", "Later", 0.5, 0.5)}
      </div>
      <button type="button" class="button quiet last" aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>
        ${isOpen ? "Fewer options" : "Functions and options"}
      </button>
    </div>
    <div class="row bottom">
      <${Dates} key=${[from, to, zone].join()} range=${range} zone=${zone} />
      ${select("timezone", "Zone", ZONE_OPTIONS, zone)}
    </div>
    ${
      isOpen &&
      html`<div class="row bottom">
        ${select("fn", "Function", FUNCTIONS, fn)} ${select("bucket", "Bucket", BUCKETS, bucket)}
        ${bucket && html`<${Option} name="offset" label="Offset" placeholder="such as 6h" />`}
        ${options.map(([name, option]) => html`<${Option} key=${name} name=${name} ...${option} />`)}
        ${select("maxGap", "Gaps", GAPS, maxGap)} ${select("draw", "Draw", DRAWINGS, draw)} ${children}
      </div>`
    }
  </div>`;
}

function Option({ name, label, placeholder, initial = "" }) {
  const [draft, setDraft] = useDraft(place.use().query[name] ?? initial);
  return html`<${Field} label=${label} placeholder=${placeholder} value=${draft} onValue=${setDraft}
    onChange=${({ target }) => adjust({ [name]: target.value.trim() })} />`;
}

/** A live range moves, so the fields stand still while they are being edited. */
function Dates({ range, zone }) {
  const [draft, setDraft] = useState(null);
  const [isEdited, setEdited] = useState(false);
  const texts = draft ?? (range ?? []).map((time) => wallText(time, zone).slice(0, -4));
  const [start, end] = [0, 1].map((edge) => parseWall(texts[edge], zone));
  const field = (label, edge) => html`<${Field} label=${label} type="datetime-local" step="1" required
    value=${texts[edge] ?? ""} onFocus=${() => setDraft([texts[0], texts[1]])}
      onBlur=${() => isEdited || setDraft(null)}
    onValue=${(text) => {
      setDraft([texts[0], texts[1]].with(edge, text));
      setEdited(true);
    }} />`;
  return html`<${Form} class="row bottom" onSubmit=${() => end > start && zoom(start, end)}>
    ${field("From", 0)} ${field("To", 1)}
    ${isEdited && html`<${Button} type="submit" kind="primary" disabled=${!(end > start)}>Show<//>`}
    ${isEdited && end <= start && html`<span class="bad small" role="alert">“To” must be later than “From”.</span>`}
  <//>`;
}
