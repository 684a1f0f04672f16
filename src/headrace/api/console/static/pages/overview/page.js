import { Button } from "../../components/controls.js";
import { Figure, Figures } from "../../components/figures.js";
import { Badge, Card, PageHead } from "../../components/layout.js";
import { Loaded, Notice } from "../../components/states.js";
import { countColumn, Table } from "../../components/table.js";
import { bytes, count, duration, plural, rate, short, sum, words } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useRecent } from "../../lib/series.js";
import { Flow } from "./flow.js";
import { Nodes } from "./nodes.js";

export function OverviewPage() {
  const overview = usePolled("overview", {}, 1000);
  const { data, error } = overview;
  const about = data
    ? [data.device, `version ${data.version}`, `up ${duration(data.uptimeSeconds)}`, bytes(data.memoryBytes)]
    : [];
  const [tone, status] = error
    ? ["bad", "No answer"]
    : data?.alarms.length
      ? ["bad", "Holding publishers back"]
      : ["good", "Live"];
  return html`<${PageHead} title="Overview" about=${about.filter(Boolean).join(" · ")}>
      ${data && html`<${Badge} tone=${tone}>${status}<//>`}
    <//>
    <${Loaded} from=${overview}>
      ${() => html`<${Warnings} overview=${data} />
        <${Headlines} overview=${data} />
        <${Card} title="Flow"><${Flow} overview=${data} /><//>
        <div class="columns"><${Drops} rows=${allDrops(data)} /><${Nodes} /></div>`}
    <//>`;
}

const LINK_PAGES = {
  bridge: "routes/bridges",
  sink: "routes/sinks",
  subscription: "twins/subscriptions",
  federation: "twins/registrations",
};

function Stalled({ kind, name, count }) {
  const which = name ? `The ${kind} ${name} is` : plural(count, `${kind} link is`, `${kind} links are`);
  return html`<${Notice} tone="bad">${which} stalled. <a href=${link(LINK_PAGES[kind])}>See why</a><//>`;
}

function Warnings({ overview: { alarms, bridges, broker, sinks, stalledLinks, twins } }) {
  return html`${alarms.map((alarm) => html`<${Notice} tone="bad">Publishers are held back: ${alarm}.<//>`)}
    ${stalledLinks.map((each) => html`<${Stalled} ...${each} />`)}
    ${
      sinks.failing > 0 &&
      html`<${Notice} tone="warn">${plural(sinks.failing, "sink is", "sinks are")} failing. <a
        href=${link("routes/sinks")}>See why</a><//>`
    }
    ${
      bridges.disconnected > 0 &&
      html`<${Notice} tone="warn">${plural(bridges.disconnected, "bridge is", "bridges are")} disconnected. <a
        href=${link("routes/bridges")}>See why</a><//>`
    }
    ${
      twins.failingSubscriptions > 0 &&
      html`<${Notice} tone="warn">
      ${plural(twins.failingSubscriptions, "subscription is", "subscriptions are")} failing.${" "}
      <a href=${link("twins/subscriptions")}>See why</a>
    <//>`
    }
    ${
      broker.published.total === 0 &&
      html`<${Notice}>
      Nothing has been published since the server started. Connect a device, <a
        href=${link("broker/topics")}>publish a
      message</a>, or run <code>headrace demo</code> for a simulated plant.
    <//>`
    }`;
}

const backlog = ({ broker, routes, twins, sinks }) =>
  broker.backlog + routes.backlog + twins.backlog + sinks.backlog;
const dropRate = (overview) => sum(allDrops(overview).map((drop) => drop.rate));

/** Every way in which a message went no further, including those that are by design. */
function allDrops({ broker, routes, drops }) {
  const all = [
    { part: "broker", reason: "no subscriber, queue or route", ...broker.unrouted },
    { part: "routes", reason: "filtered out by a stage", ...routes.filtered },
    { part: "routes", reason: "kept as a dead letter", ...routes.deadLetters },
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
    <${Figure} label="Twin writes" value=${rate(twins.readings.rate)} note=${plural(twins.entities, "twin")}
      recent=${recent.map((each) => each.twins.readings.rate)} />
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
  { label: "Reason", kind: "name", cell: (drop) => words(drop.reason) },
  { label: "Where", cell: (drop) => html`<${Badge}>${drop.part}<//>` },
  {
    label: "Now",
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
