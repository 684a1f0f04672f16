import { PageHead, Tabs } from "../../components/layout.js";
import { place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { Audit } from "./audit.js";
import { Namespaces } from "./namespaces.js";
import { Roles } from "./roles.js";
import { Users } from "./users.js";

const TABS = {
  users: { label: "Users", View: Users },
  roles: { label: "Roles", View: Roles },
  namespaces: { label: "Namespaces", View: Namespaces, area: null },
  audit: { label: "Audit log", View: Audit },
};

export function AccessPage() {
  return html`<${PageHead} title="Access" about="Who may do what, and who did what, on the whole server." />
    <${Tabs} page="access" tabs=${TABS} current=${place.use().tab} />`;
}
