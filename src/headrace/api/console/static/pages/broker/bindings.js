// Bindings: what an exchange sends where.
import { Action } from "../../components/actions.js";
import { Choices, Field } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { post } from "../../lib/api.js";
import { link } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { may, useMay, useMayOn } from "../../lib/rights.js";
import { ArgumentList, parseHeaders } from "./arguments.js";
import { NameField } from "./name-field.js";

const KINDS = [
  ["queue", "To a queue or stream"],
  ["exchange", "To an exchange"],
];

const asBody = ({ exchange, kind, destination, key, arguments: given }) => ({
  exchange,
  [kind === "queue" ? "queue" : "toExchange"]: destination,
  key,
  arguments: given,
});

/** `exchange` or `queue` fills in that end. */
export function BindButton({ exchange = "", queue = "" }) {
  if (!useMay("configure", "bindings")) return null;
  const dialog = (onClose) => html`<${BindDialog} exchange=${exchange} queue=${queue} onClose=${onClose} />`;
  return html`<${Opener} icon="plus" dialog=${dialog}>New binding<//>`;
}

/** `5` and `true` match an AMQP header of that type, and `"5"` one that is text. */
function typed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function BindDialog({ exchange, queue, onClose }) {
  const [form, bind] = useForm({ exchange, kind: "queue", destination: queue, key: "", headers: "" });
  async function run() {
    const headers = Object.entries(parseHeaders(form.headers)).map(([name, text]) => [name, typed(text)]);
    await post("bindings", asBody({ ...form, arguments: Object.fromEntries(headers) }));
    return `Bound ${form.destination} to ${form.exchange}.`;
  }
  return html`<${FormDialog} title="New binding" verb="Bind" run=${run} onClose=${onClose}>
    <${NameField} label="From the exchange" among="exchanges" placeholder="amq.topic" ...${bind("exchange")} />
    <div><${Choices} label="Kind of destination" options=${KINDS} ...${bind("kind")} /></div>
    <${NameField} label="Destination" among="${form.kind}s" ...${bind("destination")} />
    <${Field} label="Binding key" mono placeholder="plant.*.flow" ...${bind("key")} />
    <p class="muted small">MQTT's topics pass through <code>amq.topic</code>. A key there has dots for slashes,
      and <code>*</code> for <code>+</code>.</p>
    <${Field} label="For a headers exchange: headers to match, one to a line" as="textarea" mono rows="2"
      placeholder=${"x-match: any\nregion: north"} ...${bind("headers")} />
  <//>`;
}

function Unbind({ binding }) {
  const { exchange, destination, kind, key } = binding;
  const confirm = {
    title: `Unbind ${destination} from ${exchange}?`,
    text: `It gets no more messages by ${key ? `the key ${key}` : "this binding"}. Those that it has stay.`,
    verb: "Unbind",
  };
  const run = () => post("bindings/delete", asBody(binding)).then(() => `Unbound ${destination}.`);
  if (!useMayOn("write", kind, destination)) return null;
  return html`<${Action} kind="quiet" icon="trash" label="Unbind ${destination} from ${exchange}"
    confirm=${confirm} run=${run} />`;
}

const linkTo = (kind, name) => html`<a href=${link(`broker/${kind}s`, { id: name })}>${name}</a>`;

export const BINDING_COLUMNS = {
  from: { label: "From", kind: "name", sort: "exchange", cell: (row) => linkTo("exchange", row.exchange) },
  to: {
    label: "To",
    kind: "name",
    sort: "destination",
    cell: (row) =>
      html`${linkTo(row.kind, row.destination)} ${row.kind === "exchange" && html`<${Badge}>exchange<//>`}
      ${row.suspended && html`<${Badge} tone="warn">suspended<//>`}`,
  },
  key: {
    label: "Key",
    kind: "breaks",
    sort: "key",
    cell: (row) => html`${row.key && html`<code>${row.key}</code>`}
      ${(!row.key || Object.keys(row.arguments).length > 0) && html`<${ArgumentList} of=${row.arguments} />`}`,
  },
  actions: {
    label: "Actions",
    kind: "actions",
    cell: (row) => may("configure", "bindings") && html`<${Unbind} binding=${row} />`,
  },
};
export const bindingKey = (row) => JSON.stringify(row);

/** All bindings, or those from one `exchange`. */
export function Bindings({ exchange }) {
  const { from, ...others } = BINDING_COLUMNS;
  const empty = html`<${Empty} icon="route" title="No bindings yet">
    A binding sends an exchange's messages to a queue, a stream or another exchange. MQTT's subscriptions are
    under <a href=${link("broker/sessions")}>Sessions</a>.
  <//>`;
  return html`<${Listing} route="bindings" query=${{ exchange }} noun="bindings" rowKey=${bindingKey}
    columns=${Object.values(exchange ? others : BINDING_COLUMNS)} empty=${empty}
    tools=${html`<${BindButton} exchange=${exchange} />`} />`;
}
