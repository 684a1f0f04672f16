// Policies: arguments for every queue or exchange whose name matches.
import { Action } from "../../components/actions.js";
import { Check, Field } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty, Notice } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { get, path, post, put, remove } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { html, useState } from "../../lib/preact.js";
import { useIsAdmin } from "../../lib/rights.js";
import { ArgumentFields, ArgumentList, OFFERED } from "./arguments.js";

const TARGETS = { classic: "Classic queues", quorum: "Quorum queues", stream: "Streams", exchange: "Exchanges" };
const BLANK = { name: "", pattern: "", priority: 0, applyTo: [], arguments: {} };

function Reach({ reach: { queues, exchanges, names, overLimit }, ages }) {
  const total = queues + exchanges;
  const which = `${names.join(", ")}${total > names.length ? ", …" : "."}`;
  return html`<${Notice} tone=${overLimit ? "warn" : ""}>
    ${
      total
        ? `It applies to ${plural(queues, "queue")}${exchanges ? ` and ${plural(exchanges, "exchange")}` : ""}: ${which}`
        : "It applies to nothing that exists now."
    }
    ${overLimit > 0 && html`<p>${plural(overLimit, "queue is", "queues are")} over the limit, and will lose the
      oldest messages at once.</p>`}
    ${ages && queues > 0 && html`<p>A stream loses what is older than x-max-age at once.</p>`}
  <//>`;
}

/** It is saved only once the user has seen what it reaches, since a limit acts at once. */
function PolicyDialog({ policy, onClose }) {
  const [form, bind] = useForm(policy ?? BLANK);
  const [seen, setSeen] = useState();
  const { name, pattern, applyTo } = form;
  const body = { pattern, applyTo, priority: Number(form.priority), arguments: form.arguments };
  const asked = JSON.stringify([name, body]);
  const reach = seen?.asked === asked && seen.reach;
  async function run() {
    if (reach) return put(path`policies/${name}`, body).then(() => `Saved the policy ${name}.`);
    const others = policy ? [] : (await get("policies", { search: name, limit: 1000 })).items;
    if (others.some((each) => each.name === name)) throw new Error(`There already is a policy ${name}.`);
    setSeen({ asked, reach: await post(path`policies/${name}/try`, body) });
  }
  const toggle = (target, on) =>
    bind("applyTo").onValue(on ? [...applyTo, target] : applyTo.filter((each) => each !== target));
  return html`<${FormDialog} title=${policy ? `Change ${name}` : "New policy"} verb=${reach ? "Save" : "Review"}
    run=${run} onClose=${onClose}>
    ${!policy && html`<${Field} label="Name" mono required ...${bind("name")} />`}
    <div class="row bottom">
      <${Field} label="Names that match (a regular expression)" grows mono required placeholder="^orders\\."
        ...${bind("pattern")} />
      <div class="short-field"><${Field} label="Priority" type="number" required ...${bind("priority")} /></div>
    </div>
    <fieldset class="checks">
      <legend>Only for these; none means all</legend>
      ${Object.entries(TARGETS).map(
        ([target, label]) =>
          html`<${Check} label=${label} checked=${applyTo.includes(target)} onValue=${(on) => toggle(target, on)} />`,
      )}
    </fieldset>
    <${ArgumentFields} offered=${OFFERED.policy} ...${bind("arguments")} />
    ${reach && html`<${Reach} reach=${reach} ages=${"x-max-age" in form.arguments} />`}
  <//>`;
}

function RowActions({ policy }) {
  const { name, queues, source } = policy;
  if (!useIsAdmin() || source === "config") return null;
  const confirm = {
    title: `Delete the policy ${name}?`,
    text: `${plural(queues, "queue follows", "queues follow")} it. The next policy that matches applies at once.`,
    verb: "Delete",
  };
  const run = () => remove(path`policies/${name}`).then(() => `Deleted the policy ${name}.`);
  return html`<div class="row">
    <${Opener} kind="quiet" icon="edit" label="Change ${name}"
      dialog=${(onClose) => html`<${PolicyDialog} policy=${policy} onClose=${onClose} />`} />
    <${Action} kind="quiet" icon="trash" label="Delete ${name}" confirm=${confirm} run=${run} />
  </div>`;
}

const COLUMNS = [
  {
    label: "Name",
    kind: "name",
    sort: "name",
    cell: (row) => html`${row.name} ${row.source === "config" && html`<${Badge}>config file<//>`}
      <div><code class="muted">${row.pattern}</code></div>`,
  },
  { label: "Applies to", kind: "wide-only", sort: "applyTo", cell: (row) => row.applyTo.join(", ") || "all" },
  { label: "Arguments", kind: "breaks", cell: (row) => html`<${ArgumentList} of=${row.arguments} />` },
  countColumn("Priority", "priority", { kind: "wide-only" }),
  countColumn("Queues", "queues", { kind: "wide-only" }),
  { label: "Actions", kind: "actions", cell: (row) => html`<${RowActions} policy=${row} />` },
];

export function Policies() {
  const tools =
    useIsAdmin() &&
    html`<${Opener} icon="plus" dialog=${(onClose) => html`<${PolicyDialog} onClose=${onClose} />`}>New policy<//>`;
  const empty = html`<${Empty} icon="queue" title="No policies yet">
    A policy gives limits, a time to live or a dead-letter exchange to every queue whose name matches, whoever
    declares it.
  <//>`;
  return html`<${Listing} route="policies" noun="policies" columns=${COLUMNS} rowKey=${(row) => row.name}
    tools=${tools} empty=${empty} />`;
}
