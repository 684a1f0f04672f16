import { PageHead, Tabs } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { count } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { drops, outputs } from "./counts.js";
import { Bridges, Sinks } from "./outlets.js";
import { PauseOrResume, Route, State } from "./route.js";

const SAMPLE = `routes:
  - id: live
    subscribe: ["plant/+"]
    target: twin
    twin: {type: Pump, id: "urn:ngsi-ld:Pump:{topic[1]}"}`;

const COLUMNS = [
  {
    label: "Route",
    kind: "name",
    sort: "id",
    cell: (route) => html`<a href=${link("routes", { id: route.id })}>${route.id}</a>
      <code class="clipped muted">${route.subscribe.join(", ")}</code>`,
  },
  { label: "State", cell: (route) => html`<${State} route=${route} />` },
  {
    label: "Pipeline",
    kind: "wide-only",
    cell: (route) =>
      html`<span class="muted">${route.stages.map(({ stage }) => `${stage} → `)}</span>${route.target}`,
  },
  countColumn("Waiting", "queueDepth", { kind: "wide-only" }),
  countColumn("In", "in"),
  { label: "Out", kind: "number wide-only", cell: (route) => count(outputs(route)) },
  { label: "Dropped", kind: "number wide-only", cell: (route) => count(drops(route)) },
  countColumn("Dead letters", "deadLetters", { kind: "wide-only", tone: "bad" }),
  { label: "Actions", kind: "actions", cell: (route) => html`<${PauseOrResume} route=${route} compact />` },
];

function Routes() {
  const empty = html`<${Empty} icon="route" title="No routes yet" sample=${SAMPLE}>
    A route takes messages from topics, filters or aggregates them, and writes them to twins, sinks or other
      topics.
    Add one to the config file:
  <//>`;
  return html`<${Listing} route="routes" noun="routes" columns=${COLUMNS} rowKey=${(route) => route.id}
    empty=${empty} />`;
}

const TABS = {
  list: { label: "Routes", View: Routes },
  sinks: { label: "Sinks", View: Sinks },
  bridges: { label: "Bridges", View: Bridges },
};

export function RoutesPage() {
  const { tab, query } = place.use();
  if (query.id) return html`<${Route} id=${query.id} />`;
  return html`<${PageHead} title="Routes" about="How messages are filtered and aggregated, and where they go." />
    <${Tabs} page="routes" tabs=${TABS} current=${tab} />`;
}
