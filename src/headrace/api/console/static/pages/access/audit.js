import { Search, Select } from "../../components/controls.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { count, dateTime, NOTHING } from "../../lib/format.js";
import { adjust, linkHere, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";

const CATEGORIES = [
  ["", "Everything"],
  ["administration", "Administration"],
  ["deletion", "Deletions"],
  ["operator-login", "Operators' logins"],
  ["login", "Other logins"],
  ["refused-login", "Refused logins"],
];
const TONES = { deletion: "warn", "refused-login": "bad", administration: "accent" };

const byUser = ({ user }) =>
  user ? html`<a href=${linkHere({ user, offset: null })}>${user}</a>` : html`<span class="muted">${NOTHING}</span>`;

const COLUMNS = [
  {
    label: "Time",
    kind: "when",
    cell: (row) => html`<time datetime=${row.time}>${dateTime(row.time)}</time>`,
  },
  { label: "User", kind: "breaks", cell: byUser },
  {
    label: "Action",
    kind: "name",
    cell: (row) => html`<${Badge} tone=${TONES[row.category]}>${row.action}<//>
      ${row.count > 1 && ` ×${count(row.count)}`} ${row.target}
      ${row.detail && html`<div class="muted small">${row.detail}</div>`}`,
  },
  { label: "Namespace", kind: "wide-only brief", cell: (row) => row.namespace || NOTHING },
  { label: "From", kind: "wide-only", cell: (row) => html`${row.wire} <code class="muted">${row.peer}</code>` },
];

export function Audit() {
  const { search, user, action, category = "" } = place.use().query;
  const by = (name) => (value) => adjust({ [name]: value, offset: null });
  const filters = html`<${Search} label="Search targets and details" value=${search} onValue=${by("search")} />
    <${Search} label="A user's name" value=${user} onValue=${by("user")} />
    <${Search} label="An action, such as queue" value=${action} onValue=${by("action")} />
    <${Select} label="Category" options=${CATEGORIES} value=${category} onValue=${by("category")} />`;
  const empty =
    search || user || action || category
      ? html`<${Empty} icon="search" title="No events match">
          A user's name is matched whole, and so is an action, such as <code>queue.delete</code> or${" "}
          <code>queue</code>.
        <//>`
      : html`<${Empty} icon="clock" title="Nothing has been recorded">
          Logins, changes and deletions appear here, with who made them and from where.
        <//>`;
  return html`<${Listing} route="audit" query=${{ user, action, category }} noun="events" columns=${COLUMNS}
    filters=${filters} empty=${empty} everyMs=${5000} />`;
}
