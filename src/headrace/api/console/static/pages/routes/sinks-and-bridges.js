// Where data leaves the server: sinks, and bridges to other brokers.
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { dateTime } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { html } from "../../lib/preact.js";

const SINK_SAMPLE = `streams:
  - name: archive
    sink: {type: file, format: parquet, dir: archive}`;

const BRIDGE_SAMPLE = `bridges:
  - name: cloud
    host: broker.example.com
    out: [{topic: "sensors/#"}]`;

function State({ working, label, cause }) {
  return html`<${Badge} tone=${working ? "good" : "bad"}>${label}<//>${
    !working && html`<p class="bad small">${cause}</p>`
  }`;
}

function OpenFiles({ openFiles: [first, ...others], closesAt }) {
  if (!first) return null;
  const when = closesAt ? `at ${dateTime(closesAt)}, or when full` : "when full";
  return html`<p class="muted small wraps">
    Writing <code>${first}</code>${others.length > 0 && ` and ${others.length} more`}. What waits counts as
    delivered when the file closes: ${when}.</p>`;
}

const SINK_COLUMNS = [
  {
    label: "Sink",
    kind: "name",
    sort: "name",
    cell: (sink) => html`<a href=${link("broker/streams", { id: sink.stream })}>${sink.name}</a>`,
  },
  { label: "Type", kind: "wide-only", sort: "type", cell: (sink) => sink.type },
  {
    label: "State",
    kind: "name",
    sort: "lastError",
    cell: (sink) => html`<${State} working=${!sink.lastError && !sink.stalled} cause=${sink.lastError}
        label=${sink.lastError ? "failing" : sink.stalled ? "stalled" : "working"} /><${OpenFiles} ...${sink} />`,
  },
  countColumn("Waiting", "backlog"),
  countColumn("Delivered", "delivered", { kind: "wide-only" }),
  countColumn("Failures", "failures", { kind: "wide-only", tone: "warn" }),
  countColumn("Dead letters", "deadLetters", { kind: "wide-only", tone: "bad" }),
];

export function Sinks() {
  const empty = html`<${Empty} icon="sink" title="No sinks yet" sample=${SINK_SAMPLE}>
    A sink writes a stream to files, Kafka or Kinesis. Add one to the config file, and give a route the
    target <code>stream:archive</code>.
  <//>`;
  return html`<${Listing} route="sinks" noun="sinks" columns=${SINK_COLUMNS} rowKey=${(sink) => sink.name}
    empty=${empty} />`;
}

const BRIDGE_COLUMNS = [
  { label: "Bridge", kind: "name", sort: "name", cell: (bridge) => bridge.name },
  { label: "Remote", kind: "wide-only", sort: "remote", cell: (bridge) => html`<code>${bridge.remote}</code>` },
  {
    label: "State",
    kind: "name",
    sort: "connected",
    cell: ({ connected, lastError }) =>
      html`<${State} working=${connected} label=${connected ? "connected" : "disconnected"} cause=${lastError} />`,
  },
  countColumn("Waiting", "queued"),
  countColumn("Sent", "sent", { kind: "wide-only" }),
  countColumn("Received", "received", { kind: "wide-only" }),
];

export function Bridges() {
  const empty = html`<${Empty} icon="globe" title="No bridges" sample=${BRIDGE_SAMPLE}>
    A bridge exchanges messages with another MQTT broker, and keeps what it must send while that broker is away.
    Add one to the config file:
  <//>`;
  return html`<${Listing} route="bridges" noun="bridges" columns=${BRIDGE_COLUMNS}
    rowKey=${(bridge) => bridge.name} empty=${empty} />`;
}
