import { Figure, Figures } from "../../components/figures.js";
import { Badge, Card, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { bytes, count, duration, plural, rate, short, sum, sumOfRates } from "../../lib/format.js";
import { silentSince } from "../../lib/liveness.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useRecent } from "../../lib/series.js";
import { AlarmDialog } from "../alarms/actions.js";
import { WorstAlarms } from "./alarms.js";
import { Drops, dropsOf } from "./drops.js";
import { Flow } from "./flow.js";
import { Nodes } from "./nodes.js";
import { Warnings } from "./warnings.js";

export function OverviewPage() {
  const overview = usePolled("overview", { wait: false }, 1000);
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
        <div class="columns"><${Drops} rows=${dropsOf(data)} /><${Nodes} /></div>`}
    <//>`;
}

// Where messages wait, by the part of the overview that counts them.
const BACKLOGS = {
  broker: ["broker/queues", { system: true, sort: "-depth" }],
  routes: ["routes", { sort: "-queueDepth" }],
  twins: ["twins/subscriptions", { sort: "-backlog" }],
  sinks: ["routes/sinks", { sort: "-backlog" }],
};

const backlog = (overview) => sum(Object.keys(BACKLOGS).map((part) => overview[part].backlog));
const dropRate = ({ broker, routes, drops }) =>
  sumOfRates([broker.discarded, routes.filtered, ...drops].map((each) => each.rate));
// HTTP is left out, since the console itself holds several connections.
const clients = ({ wires }) => sum(wires.map((wire) => (wire.name === "http" ? 0 : wire.connections)));

function Headlines({ overview }) {
  const recent = useRecent(overview);
  const { broker, twins } = overview;
  const drops = dropsOf(overview);
  const [longest] = Object.keys(BACKLOGS).sort((a, b) => overview[b].backlog - overview[a].backlog);
  return html`<${Figures}>
    <${Figure} label="Published" value=${rate(broker.published.rate)} href=${link("broker")}
      note="${short(broker.published.total)} since the start"
      recent=${recent.map((each) => each.broker.published.rate)} />
    <${Figure} label="Twin writes" value=${rate(twins.writes.rate)} href=${link("twins", { sort: "-modifiedAt" })}
      note=${plural(twins.entities, "twin")} recent=${recent.map((each) => each.twins.writes.rate)} />
    <${Figure} label="Clients" value=${short(clients(overview))} href=${link("broker/connections")}
      note=${plural(broker.sessions, "MQTT session")} recent=${recent.map(clients)} />
    <${Figure} label="Backlog" value=${short(backlog(overview))} href=${link(...BACKLOGS[longest])}
      note="${count(broker.unacked)} awaiting an ack" recent=${recent.map(backlog)} />
    <${Figure} label="Dropped" value=${rate(dropRate(overview))} href=${drops[0]?.href}
      note="${short(sum(drops.map((drop) => drop.total)))} since the start" recent=${recent.map(dropRate)} />
  <//>`;
}
