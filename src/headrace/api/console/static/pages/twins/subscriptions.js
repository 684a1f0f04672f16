// Who is told of changes, and which other servers hold twins.
import { Action, Dialog } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Opener } from "../../components/form-dialog.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { Ago, Json } from "../../components/values.js";
import { path, post, remove } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { localName } from "./entity.js";

const PROBE_WAIT_S = 0.3; // a slower source shows at the next poll

function Definition({ row: { id, document } }) {
  const dialog = (onClose) => html`<${Dialog} title=${id} onClose=${onClose}>
    <${Json} value=${document} />
    <footer class="row"><${Button} onClick=${onClose}>Close<//></footer>
  <//>`;
  return html`<${Opener} kind="quiet" icon="braces" label="Show ${id}" dialog=${dialog} />`;
}

const named = (label) => ({
  label,
  kind: "name",
  sort: "label",
  cell: (row) => html`<strong>${row.label}</strong><div><code class="muted">${row.endpoint}</code></div>`,
});
const TYPES = {
  label: "Types",
  kind: "name wide-only",
  sort: "types",
  cell: (row) => row.types.map(localName).join(", ") || "any",
};

const TONES = { failing: "bad", active: "good", answering: "good" };

function State({ state, time, verb, cause }) {
  return html`<${Badge} tone=${TONES[state]}>${state}<//>
    ${
      time &&
      html`<p class="small wraps ${state === "failing" ? "bad" : "muted"}">
        ${verb} <${Ago} time=${time} />${cause && `: ${cause}`}</p>`
    }`;
}

function Controls({ row }) {
  const { id, label, state, backlog, deadLetters, mayManage } = row;
  const route = path`twins/subscriptions/${id}`;
  const control = (icon, name, run, confirm) =>
    mayManage &&
    html`<${Action} key=${icon} kind="quiet" icon=${icon} label="${name} ${label}" needs=${["write", "twins"]}
      run=${run} confirm=${confirm} />`;
  const posting = (action, done) => () => post(`${route}/${action}`).then(() => done);
  const pausing = {
    title: `Pause ${label}?`,
    text: "What already waits is kept. Changes made during the pause are never sent.",
    verb: "Pause",
  };
  const lost = backlog + deadLetters;
  const deleting = {
    title: `Delete ${label}?`,
    text: lost ? `${plural(lost, "notification")} will be dropped with it.` : "Nothing waits for it.",
    verb: "Delete",
  };
  return html`<div class="row joined wrapping">
    ${state === "failing" && backlog > 0 && control("send", "Retry", posting("retry", "It is being tried again."))}
    ${deadLetters > 0 && control("undo", "Send back the dead letters of", posting("redrive", "They are sent back."))}
    ${state === "paused" && control("play", "Resume", posting("resume", "Resumed."))}
    ${["active", "failing"].includes(state) && control("pause", "Pause", posting("pause", "Paused."), pausing)}
    <${Definition} row=${row} />
    ${control("trash", "Delete", () => remove(route).then(() => "Deleted."), deleting)}
  </div>`;
}

const SUBSCRIPTION_COLUMNS = [
  named("Subscription"),
  TYPES,
  {
    label: "State",
    kind: "name",
    sort: "state",
    cell: (row) =>
      html`<${State} state=${row.state} verb="Failed" time=${row.lastFailure} cause=${row.lastFailureCause} />`,
  },
  {
    label: "Last sent",
    kind: "wide-only",
    sort: "lastSuccess",
    cell: (row) => html`<${Ago} time=${row.lastSuccess} />`,
  },
  countColumn("Waiting", "backlog", { kind: "wide-only" }),
  countColumn("Tried", "sent", { kind: "wide-only" }),
  countColumn("Failed", "failed", { kind: "wide-only", tone: "bad" }),
  countColumn("Dropped", "dropped", { kind: "wide-only", tone: "warn" }),
  countColumn("Dead letters", "deadLetters", { kind: "wide-only", tone: "bad" }),
  { label: "Actions", kind: "actions", cell: (row) => html`<${Controls} row=${row} />` },
];

export function Subscriptions() {
  const empty = html`<${Empty} icon="bell" title="No subscriptions">
    A subscription sends the changes of twins to a webhook or an MQTT topic. Its deliveries and its
    last failure appear here.
  <//>`;
  return html`<${Listing} route="twins/subscriptions" noun="subscriptions" columns=${SUBSCRIPTION_COLUMNS}
    rowKey=${(row) => row.id} empty=${empty} />`;
}

const REGISTRATION_COLUMNS = [
  named("Registration"),
  TYPES,
  { label: "Mode", kind: "wide-only", sort: "mode", cell: (row) => html`<${Badge}>${row.mode}<//>` },
  {
    label: "Source",
    kind: "name",
    sort: "state",
    cell: (row) =>
      html`<${State} state=${row.state} verb="Asked" time=${row.lastContact} cause=${row.failure} />`,
  },
  countColumn("Requests", "sent", { kind: "wide-only" }),
  countColumn("Failed", "failed", { kind: "wide-only", tone: "bad" }),
  { label: "Actions", kind: "actions", cell: (row) => html`<${Definition} row=${row} />` },
];

export function Registrations() {
  const empty = html`<${Empty} icon="globe" title="No registrations">
    A registration names another NGSI-LD server that holds some twins, so that queries reach it too. POST one
    to <code>/ngsi-ld/v1/csourceRegistrations</code>.
  <//>`;
  return html`<${Listing} route="twins/registrations" query=${{ probe: PROBE_WAIT_S }} noun="registrations"
    columns=${REGISTRATION_COLUMNS}
    rowKey=${(row) => row.id} empty=${empty} />`;
}
