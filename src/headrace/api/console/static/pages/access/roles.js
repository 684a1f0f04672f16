import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { countColumn } from "../../components/table.js";
import { words } from "../../lib/format.js";
import { html } from "../../lib/preact.js";

const names = (list) => list.map((name, at) => html`${at > 0 && ", "}<code>${name}</code>`);
const isEvery = (list) => list.includes("*");

function Permission({ permission: { allow, deny, namespaces, dollarTopics, ...kinds } }) {
  return html`<li>
    <${Badge} tone=${allow ? "good" : "bad"}>${allow ? "allow" : "deny"} ${(allow ?? deny).join(", ")}<//>
    ${Object.entries(kinds).map(([kind, list], at) => html`${at ? "; " : " "}${words(kind)} ${names(list)}`)}
    ${!isEvery(namespaces) && html`; in ${names(namespaces)}`}
    ${dollarTopics === false && "; a leading wildcard leaves out $ topics"}
  </li>`;
}

const COLUMNS = [
  {
    label: "Role",
    kind: "name",
    sort: "name",
    cell: (row) => html`${row.name} ${row.builtIn && html`<${Badge}>built in<//>`}`,
  },
  {
    label: "Permissions",
    kind: "breaks",
    cell: (row) => html`<ul class="lines">
      ${row.permissions.map((permission) => html`<${Permission} permission=${permission} />`)}
      ${!row.permissions.length && html`<li class="muted">none</li>`}
      ${!isEvery(row.clientIds) && html`<li>only with the client ids ${names(row.clientIds)}</li>`}
    </ul>`,
  },
  countColumn("Users", "users", { kind: "wide-only" }),
];

export function Roles() {
  const tools = html`<span class="muted small">Roles are defined in the config file, under${" "}
    <code>access.roles</code>.</span>`;
  return html`<${Listing} route="roles" noun="roles" columns=${COLUMNS} rowKey=${(row) => row.name}
    tools=${tools} everyMs=${10_000} />`;
}
