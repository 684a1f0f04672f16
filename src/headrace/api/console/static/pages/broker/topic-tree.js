// A tree that reads one level at a time, and only the levels that are open.
import { Search } from "../../components/controls.js";
import { Icon } from "../../components/icon.js";
import { Badge } from "../../components/layout.js";
import { Failure } from "../../components/states.js";
import { preview } from "../../components/values.js";
import { count, plural, short } from "../../lib/format.js";
import { usePolled } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";

const LEVEL_ROWS = 50;

/** The children of `parent`, or the top level. */
export function useTopicLevel(parent) {
  const [search, setSearch] = useState("");
  // An empty first level, as in `/a`, is a parent too, but `queryString` leaves empty values out.
  const query = { parent: parent === "" ? [""] : parent, search, limit: LEVEL_ROWS };
  return { ...usePolled("topics", query), search, setSearch };
}

export function TopicTree({ top, chosen, onChoose }) {
  return html`<div class="tree" role="tree" aria-label="Topics">
    <${Level} level=${top} depth=${0} chosen=${chosen} onChoose=${onChoose} />
  </div>`;
}

function Level({ level: { data, error, search, setSearch }, depth, ...choice }) {
  if (!data) return html`<${Failure} error=${error} />`;
  const { items, total } = data;
  return html`${
    (search || total > items.length) &&
    html`<div class="tree-note row" style=${{ "--depth": depth }}>
      <${Search} label="Search this level" value=${search} onValue=${setSearch} />
      <span class="small">${count(items.length)} of ${count(total)}</span>
    </div>`
  }
    ${items.map(
      (node, at) =>
        html`<${Node} key=${node.name} node=${node} depth=${depth} alone=${total === 1} first=${!depth && !at}
          ...${choice} />`,
    )}`;
}

function Branch({ parent, ...rest }) {
  return html`<${Level} level=${useTopicLevel(parent)} ...${rest} />`;
}

function Node({ node, depth, alone, first, chosen, onChoose }) {
  const leadsToChosen = chosen?.startsWith(`${node.topic}/`);
  const [wanted, setOpen] = useState(alone || leadsToChosen);
  const open = Boolean(wanted) && node.children > 0;

  function activate() {
    onChoose(node);
    setOpen(!open);
  }

  function onKeyDown(event) {
    const rows = [...event.target.closest(".tree").querySelectorAll(".tree-row")];
    const at = rows.indexOf(event.target);
    const parent = () => rows.slice(0, at).findLast((row) => row.ariaLevel === String(depth));
    const keys = {
      ArrowDown: () => rows[at + 1]?.focus(),
      ArrowUp: () => rows[at - 1]?.focus(),
      ArrowRight: () => (open ? rows[at + 1]?.focus() : setOpen(true)),
      ArrowLeft: () => (open ? setOpen(false) : parent()?.focus()),
      Home: () => rows[0].focus(),
      End: () => rows.at(-1).focus(),
      Enter: activate,
      " ": activate,
    };
    if (!keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  }

  return html`<div class="tree-row" role="treeitem" style=${{ "--depth": depth }} tabindex=${first ? 0 : -1}
      aria-level=${depth + 1} aria-expanded=${node.children ? open : null} aria-selected=${node.topic === chosen}
      onClick=${activate} onKeyDown=${onKeyDown}>
      <${Icon} name="right" />
      <span class="level clipped">${node.name || html`<i class="muted">empty</i>`}</span>
      ${node.retained && html`<${Badge}>retained<//>`}
      <code class="last-value clipped">${node.last && preview(node.last.payload)}</code>
      <span class="tally">
        ${node.children > 0 && `${plural(node.topics, "topic")} · `}${short(node.messages)} msg</span>
    </div>
    ${open && html`<${Branch} parent=${node.topic} depth=${depth + 1} chosen=${chosen} onChoose=${onChoose} />`}`;
}
