// What happened to one message, in order: in a trace, or in the playground.
import { html } from "../lib/preact.js";
import { Icon } from "./icon.js";
import { Badge } from "./layout.js";

const TONES = {
  dropped: "warn",
  unrouted: "warn",
  skipped: "",
  refused: "bad",
  "dead-lettered": "bad",
  failed: "bad",
  written: "good",
  delivered: "good",
  notified: "good",
  appended: "good",
  published: "good",
  folded: "good",
};
const MARKS = { accent: "down", good: "check", warn: "close", bad: "close" };

export const toneOf = (step) => TONES[step.outcome] ?? "accent";
export const isLoss = (step) => ["warn", "bad"].includes(toneOf(step));

export function Steps({ steps }) {
  const start = new Date(steps[0]?.time);
  return html`<ol class="steps" aria-label="Steps">
    ${steps.map(
      (step) => html`<li>
        <span class="badge mark ${toneOf(step)}"><${Icon} name=${MARKS[toneOf(step)] ?? "minus"} /></span>
        <div>
          <div class="row">
            <strong class="wraps">${step.place}</strong><${Badge} tone=${toneOf(step)}>${step.outcome}<//>
            ${step.time && html`<span class="last muted small">+${new Date(step.time) - start} ms</span>`}
          </div>
          <p class="muted wraps">${step.detail}</p>
        </div>
      </li>`,
    )}
  </ol>`;
}
