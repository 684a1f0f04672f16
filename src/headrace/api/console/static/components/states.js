// What stands in for data: a wait, a failure, or an explanation of why there is none.
import { silentSince } from "../lib/liveness.js";
import { html } from "../lib/preact.js";
import { Icon } from "./icon.js";

const OUT_OF_DATE = "What follows may be out of date.";

export function Notice({ tone = "", children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
    <${Icon} name=${tone === "good" ? "check" : "alert"} /><div>${children}</div>
  </div>`;
}

export function Failure({ error, children }) {
  if (!error) return null;
  return html`<${Notice} tone="bad">${error.message} ${children}<//>`;
}

export function Empty({ icon, title, sample, action, children }) {
  return html`<div class="empty">
    <${Icon} name=${icon} />
    <h2>${title}</h2>
    <p>${children}</p>
    ${sample && html`<pre class="code">${sample}</pre>`} ${action}
  </div>`;
}

export const Loading = () => html`<div class="loading" aria-busy="true">Loading…</div>`;

/** Draws `children(data)` for what `usePolled` returned, and `Waiting` until its first answer. */
export function Loaded({ from: { data, error, overdue }, Waiting = Loading, children }) {
  const isFrameWarning = silentSince.use() !== null && data;
  return html`${!isFrameWarning && html`<${Failure} error=${error}>${data && OUT_OF_DATE}<//>`}
    ${!isFrameWarning && overdue && data && !error && html`<${Notice} tone="warn">The server is slow to answer. ${OUT_OF_DATE}<//>`}
    ${data ? children(data) : !error && html`<${Waiting} />`}`;
}
