// What the pages of a route and of a source share: its owner, its settings and its versions.
import { Action } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Badge, Card, Fold } from "../../components/layout.js";
import { Loaded, Notice } from "../../components/states.js";
import { Ago } from "../../components/values.js";
import { call, path, post } from "../../lib/api.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { Difference } from "./difference.js";

const RARELY_MS = 60_000;

export const ROUTES = {
  title: "Routes",
  area: "routes",
  noun: "route",
  nameKey: "id",
  page: "routes",
  editor: "routes/edit",
};
export const SOURCES = {
  title: "Sources",
  area: "sources",
  noun: "source",
  nameKey: "name",
  page: "routes/sources",
  editor: "routes/edit-source",
};

export const Owner = ({ row }) =>
  html`<${Badge}>${row.owner === "file" ? "config file" : `version ${row.version}`}<//>`;

export function Stopped({ row }) {
  return row.fault && html`<${Notice} tone="bad">It does not run: ${row.fault}<//>`;
}

export function EditAndDelete({ kind, name, row }) {
  if (!useMay("configure", kind.area) || row.owner === "file") return null;
  async function run() {
    await call("DELETE", path`${kind.area}/${name}/definition`, { query: { version: row.version } });
    return `Deleted ${name}.`;
  }
  const text = "It stops taking messages. Its versions stay, so you can bring it back.";
  return html`<${Action} icon="trash" run=${run} confirm=${{ title: `Delete ${name}?`, text, verb: "Delete" }}>Delete<//>
    <${Button} kind="primary" icon="edit" href=${link(kind.editor, { id: name })}>Edit<//>`;
}

export function Settings({ kind, name, row }) {
  const polled = usePolled(path`${kind.area}/${name}/definition`, {}, RARELY_MS);
  return html`<${Card} title="Settings" padded>
    ${
      row.owner === "file" &&
      html`<p class="muted">This ${kind.noun} belongs to the config file. Change it there, and reload.</p>`
    }
    <${Loaded} from=${polled}>${({ text }) => html`<pre class="code" tabindex="0">${text}</pre>`}<//>
  <//>`;
}

export const useVersions = (kind, name) => usePolled(path`${kind.area}/${name}/versions`).data?.items ?? [];

/** `versions` are newest first. */
export function Versions({ kind, name, versions }) {
  if (!versions.length) return null;
  const current = versions[0].deleted ? null : versions[0].version;
  const rows = versions.map(({ version, time, user, note, deleted }) => {
    const summary = html`<strong>Version ${version}</strong>
      ${version === current && html`<${Badge} tone="good">current<//>`}
      ${deleted && html`<${Badge} tone="bad">deleted<//>`}
      <span class="grows clipped">${note}</span><span class="muted">${user}, <${Ago} time=${time} /></span>`;
    return html`<${Fold} key=${version} summary=${summary}>
      ${
        deleted
          ? html`<p class="muted">The ${kind.noun} was deleted.</p>`
          : html`<${Version} kind=${kind} name=${name} version=${version} current=${current} />`
      }
    <//>`;
  });
  return html`<${Card} title="Versions"><div class="divided">${rows}</div><//>`;
}

function Version({ kind, name, version, current }) {
  const pathOf = (number) => number && path`${kind.area}/${name}/versions/${number}`;
  const polled = usePolled(pathOf(version), {}, RARELY_MS);
  const now = usePolled(pathOf(current), {}, RARELY_MS).data;
  async function run() {
    const saved = await post(path`${kind.area}/${name}/restore`, { to: version, version: current });
    return `Version ${version} is in force again, as version ${saved.version}.`;
  }
  const confirm = {
    title: `Go back to version ${version}?`,
    text: "It takes effect at once, and is saved as a new version.",
    verb: "Go back",
  };
  const isEarlier = version !== current;
  return html`<${Loaded} from=${polled}>
    ${({ text }) => html`<div class="stack tight">
      ${isEarlier && now && html`<p class="muted">What going back would change:</p>`}
      <${Difference} before=${now?.text ?? text} after=${text} />
      ${
        isEarlier &&
        html`<div><${Action} icon="undo" needs=${["configure", kind.area]} confirm=${confirm} run=${run}>
          Go back to version ${version}<//></div>`
      }
    </div>`}
  <//>`;
}

export function Deleted({ kind, name, versions }) {
  return html`<${Notice} tone="warn">This ${kind.noun} was deleted. Open a version to bring it back.<//>
    <${Versions} kind=${kind} name=${name} versions=${versions} />`;
}
