import { count } from "../lib/format.js";
import { html } from "../lib/preact.js";
import { Icon } from "./icon.js";

/** A column of counts. One that has a `tone` takes it when it is not zero. */
export function countColumn(label, field, { tone = "", kind = "", sorts = true } = {}) {
  const cell = (row) => html`<span class=${row[field] ? tone : "muted"}>${count(row[field])}</span>`;
  return { label, cell, kind: `number ${kind}`, sort: sorts ? field : undefined };
}

/** A column is `{label, cell(row), kind, sort}`; `kind` holds classes of tables.css. */
export function Table({ label, columns, rows, rowKey, sort, onSort }) {
  return html`<div class="table-frame">
    <table aria-label=${label}>
      <thead>
        <tr>${columns.map((column) => html`<${Heading} column=${column} sort=${sort} onSort=${onSort} />`)}</tr>
      </thead>
      <tbody>
        ${rows.map(
          (row, at) => html`<tr key=${rowKey ? rowKey(row) : at}>
            ${columns.map(({ kind, cell }) => html`<td class=${kind}>${cell(row)}</td>`)}
          </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}

function Heading({ column: { label, kind = "", sort: field }, sort, onSort }) {
  if (!field || !onSort) {
    return html`<th scope="col" class=${kind}>
      <span class=${kind === "actions" ? "unseen" : ""}>${label}</span></th>`;
  }
  const [rising, falling] = [field, `-${field}`];
  const [first, second] = kind.includes("number") ? [falling, rising] : [rising, falling];
  const order = sort === rising ? "ascending" : sort === falling ? "descending" : null;
  return html`<th scope="col" class=${kind} aria-sort=${order}>
    <button type="button" onClick=${() => onSort(sort === first ? second : first)}>
      ${label}${order && html`<${Icon} name=${sort === rising ? "up" : "down"} />`}
    </button>
  </th>`;
}
