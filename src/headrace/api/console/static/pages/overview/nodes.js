// The nodes of a cluster. A single server shows where it listens instead.
import { Badge, Card } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { Table } from "../../components/table.js";
import { bytes, duration, NOTHING } from "../../lib/format.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";

const TONES = { up: "good", unready: "warn", down: "bad" };

function State({ state, trouble }) {
  return html`<${Badge} tone=${TONES[state]}>${state}<//>${trouble && html`<p class="warn small">${trouble}</p>`}`;
}

const NODE_COLUMNS = [
  {
    label: "Node",
    sort: "name",
    kind: "name",
    cell: (node) => html`<strong>${node.name}</strong><p class="muted small">${node.version}</p>`,
  },
  { label: "State", kind: "name", sort: "state", cell: State },
  {
    label: "Runs",
    kind: "name",
    cell: (node) => node.runs.join(", ") || html`<span class="muted">standing by</span>`,
  },
  {
    label: "Up for",
    sort: "uptimeSeconds",
    kind: "number wide-only",
    cell: (node) => (node.state === "down" ? NOTHING : duration(node.uptimeSeconds)),
  },
  { label: "Memory", sort: "memoryBytes", kind: "number wide-only", cell: (node) => bytes(node.memoryBytes) },
];

const LISTENER_COLUMNS = [
  { label: "Wire", cell: ([wire]) => wire.toUpperCase() },
  { label: "Address", kind: "name", cell: ([, address]) => html`<code>${address}</code>` },
];

export function Nodes() {
  const nodes = usePolled("nodes", {}, 5000);
  const [first, second] = nodes.data?.items ?? [];
  const embedded = first?.state === "up" && !first.runs.length && !second;
  const [title, columns, rows] = embedded
    ? ["Listeners", LISTENER_COLUMNS, Object.entries(first.addresses)]
    : ["Nodes", NODE_COLUMNS, nodes.data?.items];
  return html`<${Card} title=${title}>
    <${Loaded} from=${nodes}>${() => html`<${Table} label=${title} columns=${columns} rows=${rows} />`}<//>
  <//>`;
}
