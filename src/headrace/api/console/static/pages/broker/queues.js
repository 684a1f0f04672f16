// The lists of queues and of streams.
import { Check, Field } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { path, put } from "../../lib/api.js";
import { bytes } from "../../lib/format.js";
import { adjust, link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { ArgumentFields, OFFERED } from "./arguments.js";

export function Traits({ queue }) {
  return html`<span class="row">
    <${Badge}>${queue.durable ? "durable" : "transient"}<//>
    ${queue.system && html`<${Badge}>the server's own<//>`}
    ${queue.deadLetters && html`<${Badge} tone="bad">dead letters<//>`}
  </span>`;
}

const columns = (kind, depthLabel) => [
  {
    label: "Name",
    kind: "name",
    sort: "name",
    cell: (row) => html`<a href=${link(`broker/${row.kind}s`, { id: row.name })}>${row.name}</a>
      ${" "}${row.deadLetters && html`<${Badge} tone="bad">dead letters<//>`}`,
  },
  {
    label: "Traits",
    kind: "wide-only",
    sort: "durable",
    cell: (row) => html`<${Traits} queue=${{ ...row, deadLetters: false }} />`,
  },
  countColumn(depthLabel, "depth"),
  { label: "Size", kind: "number wide-only", sort: "bytes", cell: (row) => bytes(row.bytes) },
  countColumn("Unacked", "unacked", { kind: "wide-only" }),
  countColumn("Consumers", "consumers"),
  countColumn("Published", "published", { kind: "wide-only" }),
  countColumn("Delivered", "delivered", { kind: "wide-only" }),
  ...(kind === "queue" ? [countColumn("Dead-lettered", "deadLettered", { kind: "wide-only" })] : []),
  countColumn("Dropped", "dropped", { kind: "wide-only", tone: "warn" }),
];

function NewQueue({ kind, onClose }) {
  const [form, bind] = useForm({ name: "", autoDelete: false, arguments: {} });
  const type = kind === "stream" ? { "x-queue-type": "stream" } : {};
  const body = { autoDelete: form.autoDelete, arguments: { ...type, ...form.arguments } };
  const run = () => put(path`queues/${form.name}`, body).then(() => `Declared ${form.name}.`);
  return html`<${FormDialog} title="New ${kind}" verb="Declare" run=${run} onClose=${onClose}>
    <${Field} label="Name" mono required ...${bind("name")} />
    <${ArgumentFields} offered=${OFFERED[kind]} ...${bind("arguments")} />
    ${kind === "queue" && html`<${Check} label="Delete it when its last consumer leaves" ...${bind("autoDelete")} />`}
    <p class="muted small">It is durable, and its settings are fixed: a client that declares it must give the
      same ones. To change them later, use a policy.</p>
  <//>`;
}

function QueueListing({ kind, depthLabel, empty }) {
  const { system } = place.use().query;
  const dialog = (onClose) => html`<${NewQueue} kind=${kind} onClose=${onClose} />`;
  const tools = html`${useMay("configure", "queues") && html`<${Opener} icon="plus" dialog=${dialog}>New ${kind}<//>`}
    <${Check} label="Include the server's own" checked=${Boolean(system)}
    onValue=${(on) => adjust({ system: on || null, offset: null })} />`;
  return html`<${Listing} route="queues" query=${{ kind, system }} noun="${kind}s" columns=${columns(kind, depthLabel)}
    rowKey=${(row) => row.name} tools=${tools} empty=${empty} />`;
}

export function Queues() {
  const empty = html`<${Empty} icon="queue" title="No queues yet">
    A queue keeps each message until a consumer acknowledges it. AMQP clients declare queues, and STOMP clients
    make one by sending to <code>/queue/name</code>.
  <//>`;
  return html`<${QueueListing} kind="queue" depthLabel="Waiting" empty=${empty} />`;
}

export function Streams() {
  const empty = html`<${Empty} icon="queue" title="No streams yet">
    A stream keeps its messages after they are read, so each reader has its own position. Declare a queue
    with <code>x-queue-type: stream</code>, or give a route the target <code>stream:name</code>.
  <//>`;
  return html`<${QueueListing} kind="stream" depthLabel="Messages" empty=${empty} />`;
}
