import { Button, Select } from "../components/controls.js";
import { Icon } from "../components/icon.js";
import { Badge } from "../components/layout.js";
import { logOut } from "../lib/api.js";
import { short } from "../lib/format.js";
import { urlOf } from "../lib/modules.js";
import { go, link, place } from "../lib/place.js";
import { usePolled } from "../lib/polling.js";
import { html } from "../lib/preact.js";
import { severityTone } from "../lib/severities.js";
import { theme, toggleTheme } from "../lib/theme.js";

export function Brand() {
  return html`<a class="brand" href=${link("")}>
    <img src=${urlOf("icon.svg")} alt="" width="26" height="26" />Headrace
  </a>`;
}

export function Sidebar({ pages, current, user, namespaces }) {
  const dark = theme.use() === "dark";
  return html`<header class="sidebar">
    <${Brand} />
    <${NamespaceChooser} items=${namespaces} />
    <nav class="pages" aria-label="Pages">
      ${pages.map(
        ([name, { label, icon }]) =>
          html`<a href=${link(name)} aria-current=${name === current ? "page" : null}>
            <${Icon} name=${icon} />${label}${name === "alarms" && html`<${Unacknowledged} />`}</a>`,
      )}
    </nav>
    <div class="account">
      <span class="who clipped muted">${user?.open ? "No login required" : user?.name}</span>
      <${Button} kind="quiet" icon=${dark ? "sun" : "moon"} label="Use the ${dark ? "light" : "dark"} theme"
        onClick=${toggleTheme} />
      ${user && !user.open && html`<${Button} kind="quiet" icon="leave" label="Log out" onClick=${logOut} />`}
    </div>
  </header>`;
}

function Unacknowledged() {
  const { data, stale } = usePolled("alarms/counts", { namespace: place.use().query.namespace }, 3000);
  if (stale || !data?.unacknowledged) return null;
  return html`<${Badge} tone=${severityTone(data.worst)}>
    ${short(data.unacknowledged)}<span class="unseen"> unacknowledged</span>
  <//>`;
}

function NamespaceChooser({ items }) {
  const { path, query } = place.use();
  const current = query.namespace ?? items.find((each) => each.default)?.name ?? "default";
  return html`<${Select} label="Namespace" value=${current} options=${items.map(({ name }) => [name, name])}
    onValue=${(namespace) => go(path, { namespace })} />`;
}
