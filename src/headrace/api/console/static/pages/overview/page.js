import { Button } from "../../components/controls.js";
import { Figure, Figures } from "../../components/figures.js";
import { Badge, Card, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { countColumn, Table } from "../../components/table.js";
import { bytes, count, duration, plural, rate, short, sum, words } from "../../lib/format.js";
import { silentSince } from "../../lib/liveness.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useRecent } from "../../lib/series.js";
import { AlarmDialog } from "../alarms/actions.js";
import { WorstAlarms } from "./alarms.js";
import { Flow } from "./flow.js";
import { Nodes } from "./nodes.js";
import { Warnings } from "./warnings.js";

export function OverviewPage() {
  const overview = usePolled("overview", {}, 1000);
  const routes = usePolled("routes", { limit: 1000 }).data;
  const { data, error, overdue } = overview;
  const isSilent = silentSince.use() !== null;
  const about = data
    ? [data.device, `version ${data.version}`, `up ${duration(data.uptimeSeconds)}`, bytes(data.memoryBytes)]
    : [];
  const [tone, status] = error || overdue || isSilent
    ? ["bad", "No answer"]
    : data?.alarms.length
      ? ["bad", "Holding publishers back"]
      : ["good", "Live"];
  return html`<${PageHead} title="Overview" about=${about.filter(Boolean).join(" · ")}>
      ${data && html`<${Badge} tone=${tone}>${status}<//>`}
    <//>
    <${WorstAlarms} />
    <${AlarmDialog} />
    <${Loaded} from=${overview}>
      ${() => html`<${Warnings} overview=${data} routes=${routes?.items ?? []} />
        <${Headlines} overview=${data} />
        <${Card} title="Flow"><${Flow} overview=${data} routes=${routes} /><//>
        <div class="columns"><${Drops} rows=${allDrops(data)} /><${Nodes} /></div>`}
    <//>`;
}

const backlog = ({ broker, routes, twins, sinks }) =>
  broker.backlog + routes.backlog + twins.backlog + sinks.backlog;
const dropRate = (overview) => sum(allDrops(overview).map((drop) => drop.rate));

/** Every way in which a message went no further, including those by design. A dead letter is kept, so is none. */
function allDrops({ broker, routes, drops }) {
  const all = [
    { part: "broker", reason: "no subscriber, queue or route", ...broker.unrouted },
    { part: "routes", reason: "filtered out by a stage", ...routes.filtered },
    ...drops,
  ];
  return all.filter((drop) => drop.total > 0).sort((a, b) => b.total - a.total);
}

function Headlines({ overview }) {
  const recent = useRecent(overview);
  const { broker, twins } = overview;
  // HTTP is left out, since the console itself holds several connections.
  const clients = (each) => sum(each.wires.map((wire) => (wire.name === "http" ? 0 : wire.connections)));
  return html`<${Figures}>
    <${Figure} label="Published" value=${rate(broker.published.rate)}
      note="${short(broker.published.total)} since the start"
      recent=${recent.map((each) => each.broker.published.rate)} />
    <${Figure} label="Twin writes" value=${rate(twins.writes.rate)} note=${plural(twins.entities, "twin")}
      recent=${recent.map((each) => each.twins.writes.rate)} />
    <${Figure} label="Clients" value=${short(clients(overview))} note=${plural(broker.sessions, "MQTT session")}
      recent=${recent.map(clients)} />
    <${Figure} label="Backlog" value=${short(backlog(overview))} note="${count(broker.unacked)} awaiting an ack"
      recent=${recent.map(backlog)} />
    <${Figure} label="Dropped" value=${rate(dropRate(overview))}
      note="${short(sum(allDrops(overview).map((drop) => drop.total)))} since the start"
      recent=${recent.map(dropRate)} />
  <//>`;
}

const DROP_COLUMNS = [
  { label: "Reason", kind: "name", sort: "reason", cell: (drop) => words(drop.reason) },
  { label: "Where", sort: "part", cell: (drop) => html`<${Badge}>${drop.part}<//>` },
  {
    label: "Now",
    sort: "rate",
    kind: "number",
    cell: (drop) => html`<span class=${drop.rate ? "warn" : "muted"}>${rate(drop.rate)}</span>`,
  },
  countColumn("Total", "total"),
];

function Drops({ rows }) {
  const tools = html`<${Button} icon="trace" href=${link("trace")}>Trace<//>`;
  return html`<${Card} title="Drops" tools=${tools}>
    ${
      rows.length
        ? html`<${Table} label="Drops" columns=${DROP_COLUMNS} rows=${rows} />`
        : html`<p class="padded muted">Nothing has been dropped. Each drop is counted here, with its reason.</p>`
    }
  <//>`;
}
