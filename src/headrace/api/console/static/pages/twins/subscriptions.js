// Who is told of changes, and which other servers hold twins.
import { Dialog } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { Ago, Json } from "../../components/values.js";
import { html, useState } from "../../lib/preact.js";
import { localName } from "./entity.js";

function Definition({ row: { id, document } }) {
  const [open, setOpen] = useState(false);
  return html`<${Button} kind="quiet" icon="braces" label="Show ${id}" onClick=${() => setOpen(true)} />
    ${
      open &&
      html`<${Dialog} title=${id} onClose=${() => setOpen(false)}>
      <${Json} value=${document} />
      <footer class="row"><${Button} onClick=${() => setOpen(false)}>Close<//></footer>
    <//>`
    }`;
}

const named = (label) => ({
  label,
  kind: "name",
  sort: "id",
  cell: (row) =>
    html`<strong>${row.name ?? row.id}</strong><div><code class="muted">${row.endpoint}</code></div>`,
});
const TYPES = {
  label: "Types",
  kind: "name wide-only",
  cell: (row) => row.types.map(localName).join(", ") || "any",
};
const DEFINITION = { label: "Actions", kind: "actions", cell: (row) => html`<${Definition} row=${row} />` };

function State({ subscription: { status, failure, lastFailure, lastFailureCause } }) {
  const failing = status === "active" && Boolean(failure);
  return html`<${Badge}
    tone=${failing ? "bad" : status === "active" ? "good" : ""}>${failing ? "failing" : status}<//>
    ${
      lastFailure &&
      html`<p class="small ${failing ? "bad" : "muted"}">Failed <${Ago}
        time=${lastFailure} />${lastFailureCause && `: ${lastFailureCause}`}</p>`
    }`;
}

const SUBSCRIPTION_COLUMNS = [
  named("Subscription"),
  TYPES,
  { label: "State", kind: "name", cell: (row) => html`<${State} subscription=${row} />` },
  { label: "Last sent", kind: "wide-only", cell: (row) => html`<${Ago} time=${row.lastSuccess} />` },
  countColumn("Waiting", "backlog", { kind: "wide-only" }),
  countColumn("Tried", "sent", { kind: "wide-only" }),
  countColumn("Failed", "failed", { kind: "wide-only", tone: "bad" }),
  DEFINITION,
];

export function Subscriptions() {
  const empty = html`<${Empty} icon="bell" title="No subscriptions">
    A subscription sends the changes of twins to a webhook or an MQTT topic. POST one
    to <code>/ngsi-ld/v1/subscriptions</code>, and its deliveries and last failure appear here.
  <//>`;
  return html`<${Listing} route="twins/subscriptions" noun="subscriptions" columns=${SUBSCRIPTION_COLUMNS}
    rowKey=${(row) => row.id} empty=${empty} />`;
}

const REGISTRATION_COLUMNS = [
  named("Registration"),
  TYPES,
  { label: "Mode", cell: (row) => html`<${Badge}>${row.mode}<//>` },
  DEFINITION,
];

export function Registrations() {
  const empty = html`<${Empty} icon="globe" title="No registrations">
    A registration names another NGSI-LD server that holds some twins, so that queries reach it too. POST one
    to <code>/ngsi-ld/v1/csourceRegistrations</code>.
  <//>`;
  return html`<${Listing} route="twins/registrations" noun="registrations" columns=${REGISTRATION_COLUMNS}
    rowKey=${(row) => row.id} empty=${empty} />`;
}
