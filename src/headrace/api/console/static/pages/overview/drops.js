// The ways in which messages went no further, each in plain words and with a link to where it happened.
import { Button } from "../../components/controls.js";
import { Badge, Card } from "../../components/layout.js";
import { countColumn, Table } from "../../components/table.js";
import { rate, words } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";

const LOSSES = ["trace", { topic: "#", losses: true }];
const QUEUES = ["broker/queues", { system: true, sort: "-dropped" }];
const STREAMS = ["broker/streams", { system: true, sort: "-dropped" }];
const SESSIONS = ["broker/sessions", { sort: "-queued" }];
const ROUTES = ["routes", { sort: "-drops" }];
const BRIDGES = ["routes/bridges"];
const SUBSCRIPTIONS = ["twins/subscriptions", { sort: "-dropped" }];

// By the server's name for the reason. One that is missing here goes by that name, and leads to a trace.
const CAUSES = {
  discarded: ["No subscriber, queue or route took it", LOSSES],
  filtered: ["A stage filtered it out", ROUTES],
  skipped: ["Its route was paused, or it had no value to write", ROUTES],
  publish_failed: ["A route could not publish it", ["routes", { sort: "-publishFailures" }]],
  duplicate: ["It repeated an earlier message", LOSSES],
  refused: ["The broker refused it, and its publisher knows", LOSSES],
  maxlen: ["Its queue was full", QUEUES],
  expired: ["It expired in its queue", QUEUES],
  rejected: ["Its consumer rejected it", QUEUES],
  delivery_limit: ["It was delivered too often", QUEUES],
  dead_letter_unroutable: ["No queue took it as a dead letter", QUEUES],
  stream_full: ["Its stream was full", STREAMS],
  stream_retention: ["Its stream removed it unread", STREAMS],
  stream_reader_behind: ["A reader fell behind its stream", STREAMS],
  mqtt_offline: ["Its QoS 0 subscriber was offline", SESSIONS],
  mqtt_session_ended: ["The session that it waited in ended", SESSIONS],
  mqtt_slow_client: ["Its subscriber was not reading", ["broker/connections", { sort: "-congested" }]],
  bridge_no_rule: ["A bridge had no rule for it", BRIDGES],
  bridge_bad_publish: ["A bridge could not publish it", BRIDGES],
  notification_backlog_full: ["A subscription's backlog was full", SUBSCRIPTIONS],
  notification_withheld: ["A subscription's owner may not read the twin", SUBSCRIPTIONS],
  alarm_refused: ["An alarm could not be stored", ["alarms"]],
};

/** The most frequent first. They include those by design. A dead letter is kept, so it is not among them. */
export function dropsOf({ broker, routes, drops }) {
  const all = [
    { part: "broker", reason: "discarded", ...broker.discarded },
    { part: "routes", reason: "filtered", ...routes.filtered },
    ...drops,
  ];
  function explained(drop) {
    const [cause, place] = CAUSES[drop.reason] ?? [words(drop.reason), LOSSES];
    return { ...drop, cause, href: link(...place) };
  }
  return all.filter((drop) => drop.total > 0).sort((a, b) => b.total - a.total).map(explained);
}

const COLUMNS = [
  { label: "Cause", kind: "name", sort: "cause", cell: ({ cause, href }) => html`<a href=${href}>${cause}</a>` },
  { label: "Where", kind: "wide-only", sort: "part", cell: (drop) => html`<${Badge}>${drop.part}<//>` },
  {
    label: "Now",
    sort: "rate",
    kind: "number",
    cell: (drop) => html`<span class=${drop.rate ? "warn" : "muted"}>${rate(drop.rate)}</span>`,
  },
  countColumn("Total", "total"),
];

export function Drops({ rows }) {
  const tools = useMay("read", "traces") && html`<${Button} icon="trace" href=${link(...LOSSES)}>Trace<//>`;
  return html`<${Card} title="Drops" tools=${tools}>
    ${
      rows.length
        ? html`<${Table} label="Drops" columns=${COLUMNS} rows=${rows} />`
        : html`<p class="padded muted">Nothing has been dropped. Each drop is counted here, with its cause.</p>`
    }
  <//>`;
}
