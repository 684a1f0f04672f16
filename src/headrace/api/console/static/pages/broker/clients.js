// Connections, and MQTT's sessions.
import { Action } from "../../components/actions.js";
import { Button, Check } from "../../components/controls.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { path, remove } from "../../lib/api.js";
import { bytes, count, duration, NOTHING } from "../../lib/format.js";
import { adjust, link, place } from "../../lib/place.js";
import { html, useState } from "../../lib/preact.js";
import { may } from "../../lib/rights.js";

const NEVER_EXPIRES = 0xffffffff;
const FILTERS_AT_FIRST = 5;

function RowActions({ client, children }) {
  const mayTrace = client && may("read", "traces");
  return html`<div class="row">
    ${mayTrace && html`<${Button} kind="quiet" icon="trace" label="Trace ${client}" href=${link("trace", { client })} />`}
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
  return html`<${Action} kind="quiet" icon="close" label="Disconnect ${name}" needs=${["write", "connections"]}
    confirm=${confirm} run=${run} />`;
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
  { label: "Sent", kind: "number wide-only", sort: "bytesSent", cell: (row) => bytes(row.bytesSent) },
  {
    label: "Actions",
    kind: "actions",
    cell: (row) => html`<${RowActions} client=${row.protocol !== "http" && row.client}><${Disconnect} connection=${row} /><//>`,
  },
];

export function Connections() {
  const empty = html`<${Empty} icon="wire" title="No client is connected">
    Clients appear here as they connect over MQTT, AMQP, STOMP or HTTP. The <a
      href=${link("overview")}>overview</a> lists the addresses.
  <//>`;
  const includesOwn = Boolean(place.use().query.console);
  const tools = html`<${Check} label="Include the console's own" checked=${includesOwn}
    onValue=${(on) => adjust({ console: on || null, offset: null })} />`;
  return html`<${Listing} route="connections" query=${{ console: includesOwn }} noun="connections"
    columns=${CONNECTION_COLUMNS} rowKey=${(row) => row.id} tools=${tools} empty=${empty} />`;
}

function EndSession({ client }) {
  const confirm = {
    title: `End the session of ${client}?`,
    text: "Its subscriptions and waiting messages are deleted, and it is disconnected.",
    verb: "End session",
  };
  const run = () => remove(path`sessions/${client}`).then(() => `Ended the session of ${client}.`);
  return html`<${Action} kind="quiet" icon="trash" label="End the session of ${client}" confirm=${confirm}
    needs=${["write", "sessions"]} run=${run} />`;
}

function kept({ expirySeconds }) {
  return expirySeconds === 0
    ? "while connected"
    : expirySeconds >= NEVER_EXPIRES
      ? "for ever"
      : duration(expirySeconds);
}

function Filters({ subscriptions }) {
  const [showsAll, setShowsAll] = useState(false);
  const all = Object.entries(subscriptions);
  const shown = showsAll ? all : all.slice(0, FILTERS_AT_FIRST);
  return html`<ul class="lines">
    ${shown.map(([filter, qos]) => html`<li><code>${filter}</code> <${Badge}>QoS ${qos}<//></li>`)}
    ${!all.length && html`<li class="muted">${NOTHING}</li>`}
    ${
      shown.length < all.length &&
      html`<li><${Button} kind="quiet" onClick=${() => setShowsAll(true)}>Show all ${count(all.length)}<//></li>`
    }
  </ul>`;
}

const state = ({ connected }) =>
  html`<${Badge} tone=${connected ? "good" : ""}>${connected ? "online" : "offline"}<//>`;

const SESSION_COLUMNS = [
  {
    label: "Client",
    kind: "name",
    sort: "client",
    cell: (row) => html`${row.client} <span class="narrow-only">${state(row)}</span>`,
  },
  { label: "State", kind: "wide-only", sort: "connected", cell: state },
  { label: "Subscriptions", kind: "breaks", cell: (row) => html`<${Filters} subscriptions=${row.subscriptions} />` },
  { label: "Kept", kind: "wide-only", sort: "expirySeconds", cell: kept },
  countColumn("Waiting", "queued", { kind: "wide-only" }),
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
