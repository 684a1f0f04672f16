// Connections, and MQTT's sessions.
import { Action } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { path, remove } from "../../lib/api.js";
import { bytes, duration, NOTHING } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { html } from "../../lib/preact.js";

const NEVER_EXPIRES = 0xffffffff;

function RowActions({ client, children }) {
  return html`<div class="row">
    ${
      client &&
      html`<${Button} kind="quiet" icon="trace" label="Trace ${client}"
      href=${link("trace", { client })} />`
    }
    ${children}
  </div>`;
}

function Disconnect({ connection: { id, client, peer } }) {
  const name = client || peer;
  const confirm = {
    title: `Disconnect ${name}?`,
    text: "Its unacknowledged messages go back to their queues. It may connect again.",
    verb: "Disconnect",
  };
  const run = () => remove(path`connections/${id}`).then(() => `Disconnected ${name}.`);
  return html`<${Action} kind="quiet" icon="close" label="Disconnect ${name}" confirm=${confirm} run=${run} />`;
}

const CONNECTION_COLUMNS = [
  {
    label: "Client",
    kind: "name",
    sort: "client",
    cell: (row) =>
      html`${row.client || html`<span class="muted">unnamed</span>`} ${
        row.congested && html`<${Badge} tone="warn">reading slowly<//>`
      }`,
  },
  { label: "Wire", sort: "protocol", cell: (row) => html`<${Badge}>${row.protocol.toUpperCase()}<//>` },
  { label: "User", kind: "wide-only", sort: "user", cell: (row) => row.user || NOTHING },
  { label: "Address", kind: "wide-only", sort: "peer", cell: (row) => html`<code>${row.peer}</code>` },
  { label: "Sent", kind: "number", sort: "bytesSent", cell: (row) => bytes(row.bytesSent) },
  {
    label: "Actions",
    kind: "actions",
    cell: (row) => html`<${RowActions} client=${row.client}><${Disconnect} connection=${row} /><//>`,
  },
];

export function Connections() {
  const empty = html`<${Empty} icon="wire" title="No client is connected">
    Clients appear here as they connect over MQTT, AMQP or STOMP. The <a
      href=${link("overview")}>overview</a> lists the addresses.
  <//>`;
  return html`<${Listing} route="connections" noun="connections" columns=${CONNECTION_COLUMNS}
    rowKey=${(row) => row.id} empty=${empty} />`;
}

function EndSession({ client }) {
  const confirm = {
    title: `End the session of ${client}?`,
    text: "Its subscriptions and waiting messages are deleted, and it is disconnected.",
    verb: "End session",
  };
  const run = () => remove(path`sessions/${client}`).then(() => `Ended the session of ${client}.`);
  return html`<${Action} kind="quiet" icon="trash" label="End the session of ${client}" confirm=${confirm}
    run=${run} />`;
}

function kept({ expirySeconds }) {
  return expirySeconds === 0
    ? "while connected"
    : expirySeconds >= NEVER_EXPIRES
      ? "for ever"
      : duration(expirySeconds);
}

function filters({ subscriptions }) {
  const list = Object.keys(subscriptions).join(", ");
  return html`<code title=${list}>${list || NOTHING}</code>`;
}

const SESSION_COLUMNS = [
  { label: "Client", kind: "name", sort: "client", cell: (row) => row.client },
  {
    label: "State",
    sort: "connected",
    cell: (row) =>
      html`<${Badge} tone=${row.connected ? "good" : ""}>${row.connected ? "online" : "offline"}<//>`,
  },
  { label: "Subscriptions", kind: "fills wide-only", cell: filters },
  { label: "Kept", kind: "wide-only", cell: kept },
  countColumn("Waiting", "queued"),
  countColumn("In flight", "inFlight", { kind: "wide-only" }),
  {
    label: "Actions",
    kind: "actions",
    cell: (row) => html`<${RowActions} client=${row.client}><${EndSession} client=${row.client} /><//>`,
  },
];

export function Sessions() {
  const empty = html`<${Empty} icon="wire" title="No MQTT sessions">
    A session holds a client's subscriptions, and the messages that wait for it while it is offline.
  <//>`;
  return html`<${Listing} route="sessions" noun="sessions" columns=${SESSION_COLUMNS}
    rowKey=${(row) => row.client} empty=${empty} />`;
}
