// A list of the API as a table. The server searches, sorts and pages it, so its length does not matter.
import { get } from "../lib/api.js";
import { saveCsv } from "../lib/csv.js";
import { count, plural } from "../lib/format.js";
import { adjust, place } from "../lib/place.js";
import { usePolled } from "../lib/polling.js";
import { html, useEffect } from "../lib/preact.js";
import { Action } from "./actions.js";
import { Button, Search } from "./controls.js";
import { Empty, Loaded } from "./states.js";
import { Table } from "./table.js";

const PAGE_ROWS = 50;
const EXPORT_PAGE_ROWS = 1000;
const EXPORT_ROWS_MAX = 100_000;

/**
 * `noun` names the rows, in the plural. `filters` replaces the search box; `tools` goes beside it.
 * With `filters`, `empty` must cover them too, but for a search where there is `unmatched`.
 * `query.sort` is the order at first. `Waiting` is drawn while an answer is awaited.
 */
export function Listing({
  route,
  query = {},
  noun,
  columns,
  rowKey,
  empty,
  unmatched,
  filters,
  tools,
  exported,
  everyMs,
  Waiting,
}) {
  const { search, sort = query.sort, offset: start } = place.use().query;
  const offset = Math.max(parseInt(start) || 0, 0);
  const asked = { ...query, search, sort };
  const page = usePolled(route, { ...asked, offset, limit: PAGE_ROWS }, everyMs);
  const { items, total, more } = page.data ?? {};

  const beyondTheEnd = offset > 0 && !page.stale && items?.length === 0;
  useEffect(() => void (beyondTheEnd && adjust({ offset: null })), [beyondTheEnd]);

  function content() {
    if (!items.length && !offset) {
      if (search && unmatched) return unmatched;
      return search && !filters
        ? html`<${Empty} icon="search" title="No ${noun} match">Nothing has “${search}” in its name.<//>`
        : empty;
    }
    return html`<${Table} label=${noun} columns=${typeof columns === "function" ? columns(items) : columns}
        rows=${items} rowKey=${rowKey} sort=${sort} onSort=${(by) => adjust({ sort: by, offset: null })} />
      <${Pager} offset=${offset} shown=${items.length} total=${total} more=${more} />`;
  }

  return html`<section class="card" aria-label=${noun} aria-busy=${page.stale}>
    <div class="toolbar row bottom">
      ${
        filters ??
        html`<${Search} label="Search ${noun}" value=${search}
          onValue=${(text) => adjust({ search: text, offset: null })} />`
      }
      ${tools}
      <span class="last">
        <${Action} icon="download" label="Export as CSV" disabled=${!items?.length}
          run=${() => save(route, asked, noun, exported)} />
      </span>
    </div>
    ${Waiting && page.stale && items && html`<${Waiting} children=${null} />`}
    <${Loaded} from=${page} Waiting=${Waiting}>${content}<//>
  </section>`;
}

/** A list that is too costly to count has no `total`, and says whether it has `more`. */
function Pager({ offset, shown, total, more = offset + shown < total }) {
  const end = offset + shown;
  return html`<div class="pager">
    <span>${count(offset + 1)}–${count(end)}${total !== undefined && ` of ${count(total)}`}</span>
    ${
      (more || offset > 0) &&
      html`<${Button} kind="quiet" icon="left" label="Previous page" repeats disabled=${offset === 0}
        onClick=${() => adjust({ offset: Math.max(offset - PAGE_ROWS, 0) || null })} />
      <${Button} kind="quiet" icon="right" label="Next page" repeats disabled=${!more}
        onClick=${() => adjust({ offset: end })} />`
    }
  </div>`;
}

async function save(route, query, noun, exported = (item) => item) {
  const rows = [];
  let page;
  do {
    page = await get(route, { ...query, offset: rows.length, limit: EXPORT_PAGE_ROWS });
    rows.push(...page.items.map(exported));
  } while (page.items.length && rows.length < Math.min(page.total, EXPORT_ROWS_MAX));
  saveCsv(noun, rows);
  const cut = rows.length < page.total ? ` of ${count(page.total)}; narrow the list for the rest` : "";
  return `Exported ${plural(rows.length, "row")}${cut}.`;
}
