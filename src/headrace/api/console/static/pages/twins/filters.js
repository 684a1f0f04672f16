// The search that the list and the map share.
import { Button, Field, Form, Select, useDraft } from "../../components/controls.js";
import { count } from "../../lib/format.js";
import { adjust, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { localName } from "./entity.js";

export function Filters() {
  const { type = "", q = "", search = "" } = place.use().query;
  const [qDraft, setQ] = useDraft(q);
  const [searchDraft, setSearch] = useDraft(search);
  const types = usePolled("twins/types", { limit: 1000 }, 10_000).data?.items ?? [];
  const options = [
    ["", "All types"],
    ...types.map((each) => [each.type, `${localName(each.type)} (${count(each.count)})`]),
  ];
  const apply = (changes) => adjust({ q: qDraft, search: searchDraft, offset: null, ...changes });
  return html`<${Form} class="row bottom grows" role="search" onSubmit=${apply}>
    <${Select} label="Type" grows options=${options} value=${type}
      onValue=${(chosen) => apply({ type: chosen })} />
    <${Field} label="Id contains" grows value=${searchDraft} onValue=${setSearch} />
    <${Field} label="Query (q)" grows mono placeholder='flow>10;status=="on"' value=${qDraft} onValue=${setQ} />
    <${Button} type="submit" icon="search">Search<//>
  <//>`;
}
