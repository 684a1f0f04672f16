// What an operator does with an alarm: look at its trend, acknowledge it, shelve it.
import { Action } from "../../components/actions.js";
import { Button, Field, Select } from "../../components/controls.js";
import { FormDialog } from "../../components/form-dialog.js";
import { path, post } from "../../lib/api.js";
import { html, useEffect, useState } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { store } from "../../lib/store.js";
import { trendLink } from "../trends/link.js";

const LEAD_MS = 30 * 60_000;
const SPANS = [
  ["15m", "15 minutes"],
  ["1h", "1 hour"],
  ["8h", "8 hours"],
  ["1d", "1 day"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];

const openDialog = store(null); // {alarm, View}

/** The twin's signals, from half an hour before the last raising until half an hour after it cleared. */
function trendOf({ twin, message, raisedAt, clearedAt }) {
  const attribute = /^(\w+) is [^,]+, (?:above|below) /.exec(message)?.[1]; // a rule's own wording names it
  const signals = [...(attribute ? [{ entity: twin, attribute }] : []), { entity: twin }];
  const to = Math.min(clearedAt ? Date.parse(clearedAt) + LEAD_MS : Infinity, Date.now());
  const iso = (time) => new Date(time).toISOString();
  return trendLink(signals, { from: iso(Date.parse(raisedAt) - LEAD_MS), to: iso(to) });
}

/** `brief` shows icons alone. */
export function AlarmActions({ alarm, brief }) {
  const maySeeTrend = useMay("read", "twins");
  const mayChange = useMay("write", "alarms");
  const named = (verb) => (brief ? { kind: "quiet", label: `${verb} ${alarm.name}` } : { children: verb });
  const unshelve = () => post(path`alarms/${alarm.id}/unshelve`).then(() => `Unshelved ${alarm.name}.`);
  return html`${maySeeTrend && html`<${Button} icon="trend" href=${trendOf(alarm)} ...${named(brief ? "Trend of" : "Trend")} />`}
    ${
      mayChange &&
      (alarm.shelved
        ? html`<${Action} icon="undo" run=${unshelve} ...${named("Unshelve")} />`
        : html`<${Button} icon="clock" onClick=${() => openDialog.set({ alarm, View: Shelving })} ...${named("Shelve")} />`)
    }
    ${
      mayChange &&
      html`<${Button} icon="check" kind="primary" disabled=${alarm.acknowledged}
        onClick=${() => openDialog.set({ alarm, View: Acknowledging })} ...${named("Acknowledge")} />`
    }`;
}

/** The page draws it, since in a flood its alarm's row may leave the page while the operator types. */
export function AlarmDialog() {
  const { alarm, View } = openDialog.use() ?? {};
  const close = () => openDialog.set(null);
  useEffect(() => close, []);
  return View && html`<${View} alarm=${alarm} onClose=${close} />`;
}

function Acknowledging({ alarm, onClose }) {
  const [comment, setComment] = useState("");
  return html`<${StepDialog} alarm=${alarm} verb="Acknowledge" body=${{ comment }} onClose=${onClose}>
    <${Field} label="Comment" placeholder="What was found or done" maxlength="500" autofocus
      value=${comment} onValue=${setComment} />
  <//>`;
}

function Shelving({ alarm, onClose }) {
  const [reason, setReason] = useState("");
  const [span, setSpan] = useState("1h");
  return html`<${StepDialog} alarm=${alarm} verb="Shelve" body=${{ reason, for: span }} onClose=${onClose}>
    <${Field} label="Reason" maxlength="500" required autofocus value=${reason} onValue=${setReason} />
    <${Select} label="For" options=${SPANS} value=${span} onValue=${setSpan} />
    <p class="muted">The alarm goes on changing, but nobody is told until the time is up.</p>
  <//>`;
}

function StepDialog({ alarm, verb, body, onClose, children }) {
  const run = () => post(path`alarms/${alarm.id}/${verb.toLowerCase()}`, body).then(() => `${verb}d ${alarm.name}.`);
  return html`<${FormDialog} title="${verb} ${alarm.name}" verb=${verb} run=${run} onClose=${onClose}>
    <p class="muted wraps">${alarm.twin}: ${alarm.message}</p>
    ${children}
  <//>`;
}
