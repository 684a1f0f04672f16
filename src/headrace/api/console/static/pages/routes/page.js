import { Button } from "../../components/controls.js";
import { PageHead, Tabs } from "../../components/layout.js";
import { lazy } from "../../components/lazy.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { count } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { drops, exportedRoute, outputs } from "./counts.js";
import { RefusedReload } from "./refused-reload.js";
import { PauseOrResume, Route, State } from "./route.js";
import { Bridges, Sinks } from "./sinks-and-bridges.js";
import { Source, Sources } from "./sources.js";
import { Owner } from "./stored.js";

const COLUMNS = [
  {
    label: "Route",
    kind: "name",
    sort: "id",
    cell: (route) => html`<a href=${link("routes", { id: route.id })}>${route.id}</a>
      <code class="clipped muted">${route.subscribe.join(", ")}</code>`,
  },
  {
    label: "State",
    kind: "name",
    sort: "state",
    cell: (route) => html`<${State} route=${route} />${route.fault && html`<p class="bad small wraps">${route.fault}</p>`}`,
  },
  { label: "Owner", kind: "wide-only", sort: "owner", cell: (route) => html`<${Owner} row=${route} />` },
  {
    label: "Pipeline",
    kind: "wide-only",
    sort: "target",
    cell: (route) =>
      html`<span class="muted">${route.stages.map(({ stage }) => `${stage} → `)}</span>${route.target}`,
  },
  countColumn("Waiting", "queueDepth", { kind: "wide-only" }),
  countColumn("In", "in", { kind: "wide-only" }),
  { label: "Out", kind: "number wide-only", sort: "outputs", cell: (route) => count(outputs(route)) },
  { label: "Dropped", kind: "number wide-only", sort: "drops", cell: (route) => count(drops(route)), figure: drops },
  countColumn("Dead letters", "deadLettersWaiting", { kind: "wide-only", tone: "bad" }),
  { label: "Actions", kind: "actions", cell: (route) => html`<${PauseOrResume} route=${route} compact />` },
];

function Routes() {
  const mayAdd = useMay("configure", "routes");
  const add = mayAdd && html`<${Button} kind="primary" icon="plus" href=${link("routes/new")}>New route<//>`;
  const start = mayAdd && html`<${Button} icon="topic" href=${link("broker/topics")}>Start from a message<//>`;
  const empty = html`<${Empty} icon="route" title="No routes yet" action=${start}>
    A route takes messages from topics, filters or aggregates them, and writes them to twins, sinks or other
    topics.
  <//>`;
  return html`<${Listing} route="routes" noun="routes" columns=${COLUMNS} rowKey=${(row) => row.owner + row.id}
    tools=${add} exported=${exportedRoute} empty=${empty} />`;
}

const TABS = {
  list: { label: "Routes", View: Routes, area: "routes" },
  sources: { label: "Sources", View: Sources },
  sinks: { label: "Sinks", View: Sinks },
  bridges: { label: "Bridges", View: Bridges },
};

const EDITORS = {
  new: lazy("pages/routes/editing.js", "NewRoute"),
  edit: lazy("pages/routes/editing.js", "EditRoute"),
  alarm: lazy("pages/routes/new-alarm.js", "NewAlarm"),
  "new-source": lazy("pages/routes/editing.js", "NewSource"),
  "edit-source": lazy("pages/routes/editing.js", "EditSource"),
};

export function RoutesPage() {
  const { tab, query } = place.use();
  if (Object.hasOwn(EDITORS, tab)) return html`<${EDITORS[tab]} />`;
  if (query.id && tab === "sources") return html`<${Source} key=${query.id} name=${query.id} />`;
  if (query.id) return html`<${Route} key=${query.id} id=${query.id} />`;
  return html`<${PageHead} title="Routes" about="How messages are filtered and aggregated, and where they go." />
    <${RefusedReload} />
    <${Tabs} page="routes" tabs=${TABS} current=${tab} />`;
}
