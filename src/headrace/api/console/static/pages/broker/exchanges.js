// The list of exchanges, and one exchange with its bindings.
import { Action } from "../../components/actions.js";
import { Check, Field, Select } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { Badge, Card, Facts, PageHead } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty, Loaded } from "../../components/states.js";
import { countColumn } from "../../components/table.js";
import { path, put, remove } from "../../lib/api.js";
import { NOTHING, plural, text } from "../../lib/format.js";
import { go, link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay, useMayOn } from "../../lib/rights.js";
import { ArgumentFields, OFFERED } from "./arguments.js";
import { Bindings } from "./bindings.js";
import { PublishButton } from "./publish.js";

const DEFAULT = "amq.default";
const TYPES = [
  ["direct", "direct: by the exact key"],
  ["topic", "topic: by a key with wildcards"],
  ["fanout", "fanout: to all that are bound"],
  ["headers", "headers: by a message's headers"],
];
const isBuiltIn = (name) => name.startsWith("amq.");

function Traits({ exchange: { name, durable, internal, autoDelete } }) {
  const traits = [
    isBuiltIn(name) ? "built in" : durable ? "durable" : "transient",
    internal && "internal",
    autoDelete && "auto-delete",
  ];
  return html`<span class="row">${traits.filter(Boolean).map((each) => html`<${Badge}>${each}<//>`)}</span>`;
}

const COLUMNS = [
  {
    label: "Name",
    kind: "name",
    sort: "name",
    cell: (row) => html`<a href=${link("broker/exchanges", { id: row.name })}>${row.name}</a>`,
  },
  { label: "Type", sort: "type", cell: (row) => row.type },
  { label: "Traits", kind: "wide-only", sort: "durable", cell: (row) => html`<${Traits} exchange=${row} />` },
  { label: "Alternate", kind: "wide-only brief", sort: "alternate", cell: (row) => row.alternate ?? NOTHING },
  countColumn("Bindings", "bindings"),
];

function NewExchange({ onClose }) {
  const [{ name, ...body }, bind] = useForm({
    name: "",
    type: "direct",
    internal: false,
    autoDelete: false,
    arguments: {},
  });
  const run = () => put(path`exchanges/${name}`, body).then(() => `Declared ${name}.`);
  return html`<${FormDialog} title="New exchange" verb="Declare" run=${run} onClose=${onClose}>
    <${Field} label="Name" mono required ...${bind("name")} />
    <${Select} label="Type" options=${TYPES} ...${bind("type")} />
    <${ArgumentFields} offered=${OFFERED.exchange} ...${bind("arguments")} />
    <div>
      <${Check} label="Only other exchanges send to it" ...${bind("internal")} />
      <${Check} label="Delete it when its last binding goes" ...${bind("autoDelete")} />
    </div>
  <//>`;
}

export function Exchanges() {
  const tools =
    useMay("configure", "exchanges") &&
    html`<${Opener} icon="plus" dialog=${(onClose) => html`<${NewExchange} onClose=${onClose} />`}>New exchange<//>`;
  const empty = html`<${Empty} icon="route" title="No exchanges">Your roles let you read none.<//>`;
  return html`<${Listing} route="exchanges" noun="exchanges" columns=${COLUMNS} rowKey=${(row) => row.name}
    tools=${tools} empty=${empty} />`;
}

function Actions({ exchange: { name, internal, bindings } }) {
  const mayDelete = useMayOn("configure", "exchange", name) && !isBuiltIn(name);
  const mayPublish = useMayOn("write", "exchange", name) && !internal && name !== DEFAULT;
  async function drop() {
    await remove(path`exchanges/${name}`);
    go("broker/exchanges");
    return `Deleted ${name}.`;
  }
  const loss = `The exchange and its ${plural(bindings, "binding")} are deleted. Publishing to it then fails.`;
  return html`${mayPublish && html`<${PublishButton} exchange=${name} />`}
    ${
      mayDelete &&
      html`<${Action} kind="danger" icon="trash" label="Delete the exchange" needs=${["configure", "exchanges"]}
        run=${drop} confirm=${{ title: `Delete ${name}?`, text: loss, verb: "Delete" }} />`
    }`;
}

export function Exchange({ name }) {
  const polled = usePolled(path`exchanges/${name}`);
  const exchange = polled.data;
  const mayList = useMay("read", "bindings");
  const bindings =
    name === DEFAULT
      ? html`<${Card}><${Empty} icon="route" title="It takes no bindings">
          It puts each message into the queue that its routing key names.<//><//>`
      : mayList && html`<${Bindings} exchange=${name} />`;
  return html`<${PageHead} title=${name} back=${[link("broker/exchanges"), "Exchanges"]}
      about=${exchange && html`<${Traits} exchange=${exchange} />`}>
      ${exchange && html`<${Actions} exchange=${exchange} />`}
    <//>
    <${Loaded} from=${polled}>
      ${() => html`<div class="with-aside">
        ${bindings}
        <${Card} title="Settings" padded>
          <${Facts} facts=${[
            ["Type", exchange.type],
            ["What no binding takes goes to", exchange.alternate],
            ...Object.entries(exchange.arguments).map(([key, value]) => [html`<code>${key}</code>`, text(value)]),
          ]} />
        <//>
      </div>`}
    <//>`;
}
