import { Field } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { path, put, remove } from "../../lib/api.js";
import { adjust, link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";

function NewNamespace({ onClose }) {
  const [{ name }, bind] = useForm({ name: "" });
  const run = () => put(path`namespaces/${name}`).then(() => `Added ${name}.`);
  return html`<${FormDialog} title="New namespace" verb="Add" run=${run} onClose=${onClose}>
    <${Field} label="Name" mono required ...${bind("name")} />
    <p class="muted small">It is an AMQP virtual host and an NGSI-LD tenant, with topics, queues and twins of
      its own.</p>
  <//>`;
}

function DeleteNamespace({ name, onClose }) {
  const [{ typed }, bind] = useForm({ typed: "" });
  async function run() {
    await remove(path`namespaces/${name}`);
    if (place.get().query.namespace === name) adjust({ namespace: null });
    return `Deleted ${name}.`;
  }
  return html`<${FormDialog} title="Delete ${name}?" verb="Delete" kind="danger" disabled=${typed !== name}
    run=${run} onClose=${onClose}>
    <p class="muted">All its queues, sessions, twins and history are deleted for good, and its clients are
      disconnected.</p>
    <${Field} label="Type its name to confirm" mono autocomplete="off" ...${bind("typed")} />
  <//>`;
}

function RowActions({ namespace: { name, deletable } }) {
  const dialog = (onClose) => html`<${DeleteNamespace} name=${name} onClose=${onClose} />`;
  return deletable && html`<${Opener} kind="quiet" icon="trash" label="Delete ${name}" dialog=${dialog} />`;
}

const COLUMNS = [
  {
    label: "Name",
    kind: "name",
    sort: "name",
    cell: (row) => html`<a href=${link("broker/queues", { namespace: row.name })}>${row.name}</a>`,
  },
  {
    label: "Traits",
    cell: (row) => html`<span class="row">
      ${row.default && html`<${Badge}>default<//>`}${row.configured && html`<${Badge}>config file<//>`}
    </span>`,
  },
  { label: "Actions", kind: "actions", cell: (row) => html`<${RowActions} namespace=${row} />` },
];

export function Namespaces() {
  const dialog = (onClose) => html`<${NewNamespace} onClose=${onClose} />`;
  const tools = useMay("configure", "namespaces") && html`<${Opener} icon="plus" dialog=${dialog}>New namespace<//>`;
  const empty = html`<${Empty} icon="globe" title="No namespaces">Your roles let you enter none.<//>`;
  return html`<${Listing} route="namespaces" noun="namespaces" columns=${COLUMNS} rowKey=${(row) => row.name}
    tools=${tools} empty=${empty} />`;
}
