// Creating a subscription.
import { Field, Select } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { post } from "../../lib/api.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { attributeNames, completions, Suggestions, useTypes } from "./filters.js";

const FORMATS = [
  ["normalized", "Normalized"],
  ["concise", "Concise"],
  ["keyValues", "Values only"],
];
const BLANK = { name: "", uri: "", type: "", id: "", watched: "", q: "", throttling: "", authorization: "" };

export function NewSubscription() {
  if (!useMay("write", "twins")) return null;
  const dialog = (onClose) => html`<${SubscriptionForm} onClose=${onClose} />`;
  return html`<${Opener} kind="primary" icon="plus" dialog=${dialog}>New subscription<//>`;
}

function documentOf({ name, uri, type, id, watched, q, format, throttling, authorization }) {
  const names = watched.split(/[\s,]+/).filter(Boolean);
  const receiverInfo = authorization ? [{ key: "Authorization", value: authorization }] : undefined;
  return {
    subscriptionName: name || undefined,
    entities: [{ type, id: id || undefined }],
    watchedAttributes: names.length ? names : undefined,
    q: q || undefined,
    throttling: Number(throttling) || undefined,
    notification: { format, endpoint: { uri, receiverInfo } },
  };
}

function SubscriptionForm({ onClose }) {
  const [draft, bind] = useForm({ ...BLANK, format: "normalized" });
  const types = useTypes();
  const names = attributeNames(types, draft.type);
  async function run() {
    const trimmed = Object.entries(draft).map(([member, text]) => [member, text.trim()]);
    await post("twins/subscriptions", documentOf(Object.fromEntries(trimmed)));
    return "The subscription is created.";
  }
  return html`<${FormDialog} title="New subscription" verb="Create" run=${run} onClose=${onClose}>
    <${Field} label="Name (optional)" ...${bind("name")} />
    <${Field} label="Send to" required mono placeholder="https://host/hook, or mqtt://host/topic"
      ...${bind("uri")} />
    <div class="value-fields">
      <${Field} label="Type" required list="subscribed-types" ...${bind("type")} />
      <${Field} label="Only this id (optional)" ...${bind("id")} />
    </div>
    <div class="value-fields">
      <${Field} label="When these change" list="watched-names" placeholder="any attribute"
        ...${bind("watched")} />
      <${Field} label="Only if (q)" mono list="condition-names" placeholder="always" ...${bind("q")} />
    </div>
    <div class="value-fields">
      <${Select} label="Format" options=${FORMATS} ...${bind("format")} />
      <${Field} label="Throttling, in seconds" type="number" min="0" step="any" placeholder="0"
        ...${bind("throttling")} />
    </div>
    <${Field} label="Authorization header (optional)" type="password" autocomplete="new-password"
      ...${bind("authorization")} />
    <${Suggestions} id="subscribed-types" values=${types.map((each) => each.type)} />
    <${Suggestions} id="watched-names" values=${names} />
    <${Suggestions} id="condition-names" values=${completions(draft.q, names)} />
  <//>`;
}
