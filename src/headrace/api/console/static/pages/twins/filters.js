// The search that the list and the map share. It offers the attributes' names, and names its mistakes.
import { Button, Field, Form, Select, useDraft } from "../../components/controls.js";
import { Empty, Notice } from "../../components/states.js";
import { count } from "../../lib/format.js";
import { adjust, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { localName } from "./entity.js";
import { useReadAhead } from "./first-read.js";

const SUGGESTIONS_MAX = 100;

export const useTypes = () => usePolled("twins/types", { limit: 1000 }, 10_000).data?.items ?? [];

/** The attributes of one type, or of all. */
export const attributeNames = (types, type) =>
  [...new Set(types.filter((each) => !type || each.type === type).flatMap((each) => each.attributes))].sort();

/** `{attributes, mistakes, suggestion}` of the search in the address, once the server has looked at it. */
export function useAdvice() {
  const { type, q } = place.use().query;
  const { data, stale } = usePolled(type || q ? "twins/advice" : null, { type, q }, 15_000);
  return (!stale && data) || { attributes: [], mistakes: [] };
}

export function Suggestions({ id, values }) {
  return html`<datalist id=${id}>${values.slice(0, SUGGESTIONS_MAX).map((value) => html`<option value=${value} />`)}</datalist>`;
}

/** `q`, completed with each name that holds what has been typed of its last term. */
export function completions(q, names) {
  const start = q.search(/(?<=^|[;|(!] *)[^\s;|(!<>=~"]*$/);
  const typed = q.slice(start).toLowerCase();
  return start < 0
    ? []
    : names.filter((name) => name.toLowerCase().includes(typed)).map((name) => q.slice(0, start) + name);
}

export function Filters({ types, children }) {
  const { type = "", q = "", search = "" } = place.use().query;
  const [qDraft, setQ] = useDraft(q);
  const [searchDraft, setSearch] = useDraft(search);
  const names = attributeNames(types, type);
  const typedName = qDraft !== q && qDraft.split(/[\s;|()!<>=~]+/).findLast((word) => names.includes(word));
  useReadAhead(typedName && "twins/entities", { type, q: `${typedName}==0`, limit: 1 });
  const options = [
    ["", "All types"],
    ...types.map((each) => [each.type, `${localName(each.type)} (${count(each.count)})`]),
  ];
  const apply = (changes) =>
    adjust({ q: qDraft.trim(), search: searchDraft, offset: null, at: null, ...changes });
  return html`<${Form} class="row bottom grows" role="search" onSubmit=${apply}>
    <${Select} label="Type" grows options=${options} value=${type}
      onValue=${(chosen) => apply({ type: chosen })} />
    <${Field} label="Id contains" grows value=${searchDraft} onValue=${setSearch} />
    <${Field} label="Query (q)" grows mono list="attribute-names" autocomplete="off"
      placeholder='flow>10;status=="on"' value=${qDraft} onValue=${setQ} />
    <${Suggestions} id="attribute-names" values=${completions(qDraft, names)} />
    ${children}
    <${Button} type="submit" icon="search">Search<//>
  <//>`;
}

export function Mistakes({ advice: { mistakes, suggestion } }) {
  if (!mistakes.length) return null;
  return html`<${Notice} tone="warn">
    <span class="wraps">${mistakes.join(" ")}</span>
    ${
      suggestion &&
      html`${" "}Did you mean <button type="button" class="suggestion mono"
        onClick=${() => adjust({ q: suggestion, offset: null })}>${suggestion}</button>?`
    }
  <//>`;
}

/** Says all that was asked, since any part of it may be why nothing matches. */
export function NoMatches({ located }) {
  const { type, q, search } = place.use().query;
  const conditions = [
    type && `is of the type ${localName(type)}`,
    search && `has “${search}” in its id`,
    q && `matches ${q}`,
    located && "has a location",
  ].filter(Boolean);
  const clear = html`<${Button} onClick=${() => adjust({ type: null, q: null, search: null })}>Clear the search<//>`;
  return html`<${Empty} icon="search" title="No twins match" action=${clear}>
    No twin ${new Intl.ListFormat("en-GB").format(conditions)}.
  <//>`;
}
