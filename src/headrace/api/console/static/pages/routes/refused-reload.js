import { Notice } from "../../components/states.js";
import { dateTime } from "../../lib/format.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";

/** Says so for as long as a node runs an older config than its file holds. */
export function RefusedReload() {
  const nodes = usePolled(useMay("read", "nodes") ? "nodes" : null).data?.items ?? [];
  return nodes
    .filter((node) => node.refusedReload)
    .map(
      ({ name, refusedReload: { time, cause } }) => html`<${Notice} tone="bad">
        ${nodes.length > 1 ? `Node ${name}` : "The server"} refused to reload its config at ${dateTime(time)}, so the
        old one is still in force: ${cause}
      <//>`,
    );
}
