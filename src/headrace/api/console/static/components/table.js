import { count } from "../lib/format.js";
import { html, useState } from "../lib/preact.js";
import { Icon } from "./icon.js";

/** A column of counts. One that has a `tone` takes it when it is not zero. */
export function countColumn(label, field, { tone = "", kind = "", sorts = true } = {}) {
  const cell = (row) => html`<span class=${row[field] ? tone : "muted"}>${count(row[field])}</span>`;
  return { label, cell, kind: `number ${kind}`, sort: sorts ? field : undefined, figure: (row) => row[field] };
}

const collator = new Intl.Collator("en", { numeric: true });

function compare(a, b) {
  if (a == null || b == null) return (a != null) - (b != null);
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
}

/**
 * A column is `{label, cell(row), kind, sort, by(row), figure(row)}`; `kind` holds classes of tables.css.
 * With `onSort`, the caller orders the rows by the member `sort`. Without, the table does, by `by` or `sort`.
 * A phone hides a `wide-only` column, and shows its `figure` under the first cell unless that is zero.
 */
export function Table(table) {
  return html`<${table.onSort ? Rows : SortedRows} ...${table} />`;
}

function SortedRows({ columns, rows, ...rest }) {
  const [sort, setSort] = useState("");
  const sortable = columns.map((column, at) => ({
    ...column,
    sort: (column.by || column.sort) && `${at}`,
    by: column.by ?? ((row) => row[column.sort]),
  }));
  const by = sortable[sort.replace("-", "")]?.by;
  const sign = sort.startsWith("-") ? -1 : 1;
  const sorted = by ? rows.toSorted((a, b) => sign * compare(by(a), by(b))) : rows;
  return html`<${Rows} ...${rest} columns=${sortable} rows=${sorted} sort=${sort} onSort=${setSort} />`;
}

function hiddenFigures(columns, row) {
  const hidden = columns.filter(({ kind, figure }) => /wide-only/.test(kind) && !/\bkey\b/.test(kind) && figure?.(row));
  return hidden.map(({ label, figure }) => `${label}\u00a0${count(figure(row))}`).join(" · ") || null;
}

function Rows({ label, columns, rows, rowKey, sort, onSort }) {
  return html`<div class="table-frame">
    <table aria-label=${label}>
      <thead>
        <tr>${columns.map((column) => html`<${Heading} column=${column} sort=${sort} onSort=${onSort} />`)}</tr>
      </thead>
      <tbody>
        ${rows.map(
          (row, at) => html`<tr key=${rowKey ? rowKey(row) : at}>
            ${columns.map(
              ({ kind, cell }, column) =>
                html`<td class=${kind} data-figures=${column ? null : hiddenFigures(columns, row)}>${cell(row)}</td>`,
            )}
          </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}

function Heading({ column: { label, kind = "", sort: field }, sort, onSort }) {
  if (!field) {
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
