// OPC UA servers and Modbus devices: the list, and one of them.
import { Button } from "../../components/controls.js";
import { Badge, Card, Facts, PageHead } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty, Loaded } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { path } from "../../lib/api.js";
import { count, NOTHING } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { Deleted, EditAndDelete, Owner, Settings, SOURCES, Stopped, useVersions, Versions } from "./stored.js";

function State({ source: { fault, connected, lastError } }) {
  const [tone, state] = connected
    ? ["good", "connected"]
    : fault || lastError
      ? ["bad", fault ? "stopped" : "disconnected"]
      : ["", "connecting"];
  return html`<${Badge} tone=${tone}>${state}<//>`;
}

/** A source that is not connected does not know which signals there are, or which can be read. */
const whileConnected = (column) => ({
  ...column,
  cell: (source) => (source.connected ? column.cell(source) : html`<span class="muted">${NOTHING}</span>`),
  figure: (source) => source.connected && column.figure(source),
});

const COLUMNS = [
  {
    label: "Source",
    kind: "name",
    sort: "name",
    cell: (source) => html`<a href=${link(SOURCES.page, { id: source.name })}>${source.name}</a>
      <code class="clipped muted">${source.remote}</code>`,
  },
  { label: "Type", kind: "wide-only", sort: "type", cell: (source) => source.type },
  {
    label: "State",
    kind: "name",
    sort: "connected",
    cell: (source) => html`<${State} source=${source} /><p class="bad small">${source.fault ?? source.lastError}</p>`,
  },
  { label: "Owner", kind: "wide-only", sort: "owner", cell: (source) => html`<${Owner} row=${source} />` },
  whileConnected(countColumn("Signals", "signals", { kind: "wide-only" })),
  whileConnected(countColumn("Failing", "failingSignals", { kind: "wide-only", tone: "bad" })),
  countColumn("Readings", "readings", { kind: "wide-only" }),
];

export function Sources() {
  const add =
    useMay("configure", "sources") &&
    html`<${Button} kind="primary" icon="plus" href=${link("routes/new-source")}>New source<//>`;
  const empty = html`<${Empty} icon="wire" title="No sources yet">
    A source reads an OPC UA server or a Modbus device, and publishes its readings for routes to take.
  <//>`;
  return html`<${Listing} route="sources" noun="sources" columns=${COLUMNS} rowKey=${(row) => row.owner + row.name}
    tools=${add} empty=${empty} />`;
}

export function Source({ name }) {
  const polled = usePolled(path`sources/${name}`, {}, 1000);
  const versions = useVersions(SOURCES, name);
  const source = polled.data;
  const shared = { kind: SOURCES, name, row: source, versions };
  const about = source && html`<${State} source=${source} /> <${Owner} row=${source} />`;
  const facts = source && [
    ["Reads", source.remote],
    ["Publishes to", html`<code>ecv1/${source.device}/${source.type}/${name}/data/#</code>`],
    ["Last error", source.lastError],
    ["Signals", source.connected ? count(source.signals) : null],
    ["Readings", count(source.readings)],
    ["Missed", count(source.missed)],
    ...Object.entries(source.faults).map(([signal, cause]) => [signal, html`<span class="bad">${cause}</span>`]),
  ];
  return html`<${PageHead} title=${name} back=${[link(SOURCES.page), "Sources"]} about=${about}>
      ${source && html`<${EditAndDelete} ...${shared} />`}
    <//>
    ${
      !source && versions[0]?.deleted
        ? html`<${Deleted} ...${shared} />`
        : html`<${Loaded} from=${polled}>${() => html`<${Stopped} row=${source} />
            <${Card} title="Status" padded><${Facts} facts=${facts} /><//>
            <${Settings} key=${source.version} ...${shared} /><${Versions} ...${shared} />`}<//>`
    }`;
}
