// The server reads an attribute of all twins when a search first needs it. Later searches find it in memory.
import { Loading } from "../../components/states.js";
import { get } from "../../lib/api.js";
import { usePolled } from "../../lib/polling.js";
import { html, useEffect } from "../../lib/preact.js";

const STAGES = { entities: "Listing the twins", attributes: "Reading their attributes" };
const EVERY_MS = 250;

/** Stands in for a search's answer. */
export function FirstRead({ children = html`<${Loading} />` }) {
  const { stage, percent } = usePolled("twins/loading", {}, EVERY_MS).data ?? {};
  if (!stage) return children;
  return html`<div class="loading stack tight" role="status">
    <label>${STAGES[stage]}: ${percent}%<br /><progress max="100" value=${percent} /></label>
    <p class="small">Only the first search waits for this.</p>
  </div>`;
}

/** Has the server read what a query needs, before the user asks. Nobody waits for it, so a failure is not shown. */
export function useReadAhead(route, query) {
  useEffect(() => void (route && get(route, query).catch(() => {})), [route, JSON.stringify(query)]);
}
