import { Button, Search, Select } from "../../components/controls.js";
import { PageHead, Tabs } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { adjust, link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { SEVERITIES } from "../../lib/severities.js";
import { AlarmDialog } from "./actions.js";
import { Alarm } from "./alarm.js";
import { HISTORY_COLUMNS, JOURNAL_COLUMNS, STANDING_COLUMNS, tally } from "./columns.js";

const TABS = {
  active: { label: "Active", View: Standing, area: "alarms" },
  history: { label: "History", View: History, area: "alarms" },
  journal: { label: "Journal", View: Journal, area: "alarms" },
};

const VIEWS = {
  "": ["All", {}],
  unacknowledged: ["Unacknowledged", { acknowledged: false, shelved: false }],
  active: ["Still active", { state: "active" }],
  shelved: ["Shelved", { shelved: true }],
};

export function AlarmsPage() {
  const { tab, query } = place.use();
  const counts = usePolled(query.id ? null : "alarms/counts").data;
  if (query.id) return html`<${Alarm} id=${query.id} /><${AlarmDialog} />`;
  return html`<${PageHead} title="Alarms" about=${counts ? tally(counts) : "\u00a0"} />
    <${Tabs} page="alarms" tabs=${TABS} current=${tab} />
    <${AlarmDialog} />`;
}

function Standing() {
  const action = html`<${Button} href=${link("twins")}>Choose a twin to watch<//>`;
  const empty = html`<${Empty} icon="check" title="No alarm needs attention" action=${action}>
    An alarm is listed here until it has cleared and been acknowledged. An <code>alarm</code> stage in a route
    raises it.
  <//>`;
  return html`<${Alarms} query=${{ standing: true, sort: "severity" }} columns=${STANDING_COLUMNS} empty=${empty} />`;
}

function History() {
  const empty = html`<${Empty} icon="clock" title="No alarm has been raised">
    Every alarm that was ever raised is listed here, and opens to its events.
  <//>`;
  return html`<${Alarms} query=${{ sort: "-raisedAt" }} columns=${HISTORY_COLUMNS} empty=${empty} everyMs=${5000} />`;
}

function Journal() {
  const empty = html`<${Empty} icon="clock" title="No events yet">
    Each raising, clearing, acknowledgement and shelving of any alarm is listed here.
  <//>`;
  const tools = html`<span class="muted small">The latest 1,000 that match</span>`;
  return html`<${Alarms} route="alarms/events" noun="events" rowKey=${null} columns=${JOURNAL_COLUMNS} tools=${tools}
    empty=${empty} everyMs=${5000} />`;
}

function Alarms({ query, empty, ...listing }) {
  const { search, severity = "", show = "", twin } = place.use().query;
  const narrow = (name) => (value) => adjust({ [name]: value, offset: null });
  const filters = html`<${Search} label="Search alarms" value=${search} onValue=${narrow("search")} />
    <${Select} label="Show" inline value=${show} onValue=${narrow("show")}
      options=${Object.entries(VIEWS).map(([name, [label]]) => [name, label])} />
    <${Select} label="Severity" inline value=${severity} onValue=${narrow("severity")}
      options=${[["", "Any"], ...SEVERITIES.map((each) => [each, each])]} />
    ${twin && html`<${Button} icon="close" onClick=${() => narrow("twin")(null)}>Only one twin<//>`}`;
  const unmatched = html`<${Empty} icon="search" title="No alarms match">Widen the search or the choices above.<//>`;
  return html`<${Listing} route="alarms" noun="alarms" rowKey=${(alarm) => alarm.id} ...${listing}
    query=${{ ...query, severity, twin, ...VIEWS[show]?.[1] }} filters=${filters} unmatched=${unmatched}
    empty=${severity || show || twin ? unmatched : empty} />`;
}
