// Alarms and their events as rows, here and on the overview.
import { Badge } from "../../components/layout.js";
import { countColumn } from "../../components/table.js";
import { Ago } from "../../components/values.js";
import { ago, count, dateTime, text } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { severityTone } from "../../lib/severities.js";
import { AlarmActions } from "./actions.js";

export const tally = ({ active, unacknowledged, shelved }) =>
  `${count(active)} active · ${count(unacknowledged)} unacknowledged · ${count(shelved)} shelved`;

/** It has a colour only while the alarm is active or unacknowledged. */
export function Severity({ alarm: { severity, state, acknowledged, shelved } }) {
  const stands = !shelved && (state === "active" || !acknowledged);
  return html`<${Badge} tone=${stands ? severityTone(severity) : ""}>${severity}<//>`;
}

export function handling({ acknowledged, acknowledgedBy, shelved, shelvedUntil }) {
  if (shelved) return `shelved, back ${ago(shelvedUntil)}`;
  if (!acknowledged) return "unacknowledged";
  return acknowledgedBy ? `acknowledged by ${acknowledgedBy}` : "acknowledged";
}

const State = ({ alarm }) =>
  html`<strong>${alarm.state}</strong><p class="small ${alarm.acknowledged || alarm.shelved ? "muted" : "warn"}">
    ${handling(alarm)}</p>`;

const shortId = (id) => id.replace(/^urn:ngsi-ld:/, "");
const TwinLink = ({ twin }) => html`<a href=${link("twins", { id: twin })} title=${twin}>${shortId(twin)}</a>`;

function Name(alarm) {
  const { page, path } = place.get();
  return html`<a href=${link(page === "alarms" ? path : "alarms", { id: alarm.id })}>${alarm.name}</a>
    <p class="muted small">${alarm.message}</p>
    <p class="narrow-only small">${shortId(alarm.twin)}</p>
    <p class="narrow-only small"><${Severity} alarm=${alarm} /> ${alarm.state}, ${handling(alarm)}</p>`;
}

const COLUMNS = [
  { label: "Alarm", kind: "name", sort: "name", cell: Name },
  { label: "Severity", kind: "wide-only", sort: "severity", cell: (alarm) => html`<${Severity} alarm=${alarm} />` },
  { label: "Twin", kind: "name wide-only", sort: "twin", cell: TwinLink },
  { label: "State", kind: "name wide-only", sort: "state", cell: (alarm) => html`<${State} alarm=${alarm} />` },
  { label: "Raised", kind: "wide-only", sort: "raisedAt", cell: (alarm) => html`<${Ago} time=${alarm.raisedAt} />` },
];

export const STANDING_COLUMNS = [
  ...COLUMNS,
  {
    label: "Actions",
    kind: "actions",
    cell: (alarm) => html`<div class="row"><${AlarmActions} alarm=${alarm} brief /></div>`,
  },
];

export const HISTORY_COLUMNS = [
  ...COLUMNS,
  { label: "Cleared", kind: "wide-only", sort: "clearedAt", cell: (alarm) => html`<${Ago} time=${alarm.clearedAt} />` },
  countColumn("Times", "activations"),
];

const EVENT_TONES = { raised: "bad", cleared: "good", acknowledged: "accent" };

function details({ event, reading, user, note, until }) {
  const read = event === "cleared" && reading != null && `at ${text(reading)}`;
  const who = [user && `by ${text(user)}`, until && `until ${dateTime(until)}`].filter(Boolean).join(" ");
  return [read, who, note && text(note)].filter(Boolean).join(": ");
}

const TIME = { label: "Time", kind: "when", cell: ({ time }) => html`<time datetime=${time}>${dateTime(time)}</time>` };
const EVENT = { label: "Event", cell: ({ event }) => html`<${Badge} tone=${EVENT_TONES[event]}>${event}<//>` };

export const EVENT_COLUMNS = [TIME, EVENT, { label: "Details", kind: "name", cell: details }];

export const JOURNAL_COLUMNS = [
  TIME,
  EVENT,
  {
    label: "Alarm",
    kind: "name",
    cell: (event) => html`<a href=${link("alarms/journal", { id: event.alarm })}>${event.name}</a>
      <p class="narrow-only small">${shortId(event.twin)}</p>
      <p class="muted small">${details(event)}</p>`,
  },
  { label: "Severity", kind: "wide-only", cell: ({ severity }) => severity },
  { label: "Twin", kind: "name wide-only", cell: TwinLink },
];
