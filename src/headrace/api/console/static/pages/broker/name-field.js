import { Field } from "../../components/controls.js";
import { usePolled } from "../../lib/polling.js";
import { html, useId } from "../../lib/preact.js";
import { may } from "../../lib/rights.js";

/** A field for the name of something that exists. It suggests those of the list `among` that hold its text. */
export function NameField({ among, ...field }) {
  const list = useId();
  const { data } = usePolled(may("read", among) ? among : null, { search: field.value, limit: 20 }, 60_000);
  const names = (data?.items ?? []).map(({ name }) => name).filter((name) => name !== "amq.default");
  return html`<${Field} mono required autocomplete="off" list=${list} ...${field} />
    <datalist id=${list}>${names.map((name) => html`<option key=${name} value=${name} />`)}</datalist>`;
}
