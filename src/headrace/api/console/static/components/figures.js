// Headline numbers.
import { html } from "../lib/preact.js";

export function Figures({ children }) {
  return html`<dl class="figures">${children}</dl>`;
}

/** `href` leads to what the figure counts. */
export function Figure({ label, value, note, tone = "", recent, href }) {
  return html`<div class="card figure">
    <dt>${href ? html`<a href=${href}>${label}</a>` : label}</dt>
    <dd class="value-row"><span class="value ${tone}">${value}</span><${Sparkline} values=${recent} /></dd>
    ${note && html`<dd class="muted small">${note}</dd>`}
  </div>`;
}

function Sparkline({ values: all = [] }) {
  const values = all.filter((value) => value != null);
  const top = Math.max(...values);
  if (values.length < 2 || !top) return null;
  const points = values.map(
    (value, at) => `${(at * 100) / (values.length - 1)},${100 - (value * 100) / top}`,
  );
  return html`<svg class="sparkline" viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
    <polygon points="0,100 ${points.join(" ")} 100,100" /><polyline points=${points.join(" ")} />
  </svg>`;
}
