// An alarm as a row, here and on the overview.
import { Badge } from "../../components/layout.js";
import { countColumn } from "../../components/table.js";
import { Ago } from "../../components/values.js";
import { ago, count } from "../../lib/format.js";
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

function Name(alarm) {
  const { page, path } = place.get();
  return html`<a href=${link(page === "alarms" ? path : "alarms", { id: alarm.id })}>${alarm.name}</a>
    <p class="muted small">${alarm.message}</p>
    <p class="narrow-only small">${alarm.twin.replace(/^urn:ngsi-ld:/, "")}</p>
    <p class="narrow-only small"><${Severity} alarm=${alarm} /> ${alarm.state}, ${handling(alarm)}</p>`;
}

const COLUMNS = [
  { label: "Alarm", kind: "name", sort: "name", cell: Name },
  { label: "Severity", kind: "wide-only", sort: "severity", cell: (alarm) => html`<${Severity} alarm=${alarm} />` },
  {
    label: "Twin",
    kind: "name wide-only",
    sort: "twin",
    cell: ({ twin }) =>
      html`<a href=${link("twins", { id: twin })} title=${twin}>${twin.replace(/^urn:ngsi-ld:/, "")}</a>`,
  },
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
