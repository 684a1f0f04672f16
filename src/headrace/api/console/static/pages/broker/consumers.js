// The clients that read queues, streams and groups.
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { count, NOTHING } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { html } from "../../lib/preact.js";

export const CONSUMER_COLUMNS = {
  queue: {
    label: "Queue",
    kind: "name",
    sort: "queue",
    cell: (row) => html`<a href=${link("broker/queues", { id: row.queue })}>${row.queue}</a>`,
  },
  client: {
    label: "Client",
    kind: "name",
    sort: "client",
    cell: (row) => html`<a href=${link("broker/connections", { search: row.peer })}>${row.client || row.peer}</a>
      ${" "}<${Badge}>${row.wire.toUpperCase()}<//>`,
  },
  user: { label: "User", kind: "wide-only", sort: "user", cell: (row) => row.user || NOTHING },
  peer: { label: "Address", kind: "wide-only", sort: "peer", cell: (row) => html`<code>${row.peer}</code>` },
  tag: {
    label: "Tag",
    kind: "wide-only brief",
    sort: "tag",
    cell: (row) => html`<code title=${row.tag}>${row.tag || NOTHING}</code>`,
  },
  prefetch: {
    ...countColumn("Prefetch", "prefetch", { kind: "wide-only" }),
    cell: (row) => (row.prefetch ? count(row.prefetch) : html`<span class="muted">no limit</span>`),
  },
  unacked: countColumn("Unacked", "unacked"),
};

export function Consumers() {
  const empty = html`<${Empty} icon="wire" title="No consumers">
    A client appears here while it reads a queue, a stream or a <code>$share</code> group.
  <//>`;
  return html`<${Listing} route="consumers" noun="consumers" columns=${Object.values(CONSUMER_COLUMNS)}
    empty=${empty} />`;
}
