// One queue or stream: its counts, who feeds and reads it, and what can be done to it.
import { Action } from "../../components/actions.js";
import { Figure, Figures } from "../../components/figures.js";
import { Card, Facts, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { Table } from "../../components/table.js";
import { path, post, remove } from "../../lib/api.js";
import { bytes, count, plural, rate, text } from "../../lib/format.js";
import { go, link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { may, useMayOn } from "../../lib/rights.js";
import { useRates, useRecent } from "../../lib/series.js";
import { BINDING_COLUMNS, BindButton, bindingKey } from "./bindings.js";
import { CONSUMER_COLUMNS } from "./consumers.js";
import { Peek } from "./peek.js";
import { PublishButton } from "./publish.js";
import { Traits } from "./queues.js";

const ROWS_MAX = 20;

export function Queue({ name }) {
  const polled = usePolled(path`queues/${name}`);
  const queue = polled.data;
  const [list, label] =
    place.use().tab === "streams" ? ["broker/streams", "Streams"] : ["broker/queues", "Queues"];
  const about = queue && html`<${Traits} queue=${queue} />`;
  return html`<${PageHead} title=${name} back=${[link(list), label]} about=${about}>
      ${queue && html`<${Actions} queue=${queue} list=${list} />`}
    <//>
    <${Loaded} from=${polled}>
      ${() => html`<${Counts} queue=${queue} />
        <div class="with-aside">
          <${Peek} queue=${queue} />
          <div class="stack">
            <${Settings} queue=${queue} />
            ${may("read", "consumers") && html`<${QueueConsumers} queue=${queue} />`}
            ${may("read", "bindings") && !queue.system && html`<${QueueBindings} name=${name} />`}
          </div>
        </div>`}
    <//>`;
}

function SendBack({ name }) {
  async function run() {
    const { sent, left, reason, ordinary = 0 } = await post(path`queues/${name}/redrive`);
    const done = `Sent ${plural(sent, "dead letter")} back`;
    if (reason && left > ordinary) throw new Error(`${done}; ${count(left)} left: ${reason}`);
    if (ordinary) return `${done}. ${plural(ordinary, "ordinary message stays", "ordinary messages stay")}.`;
    return `${done}${left ? `; ${count(left)} left` : ""}.`;
  }
  return html`<${Action} kind="primary" icon="undo" needs=${["write", "queues"]} run=${run}>Send back<//>`;
}

function Actions({ queue: { name, kind, depth, deadLetters, system }, list }) {
  const mayTake = useMayOn("consume", "queue", name) && kind === "queue";
  const mayPublish = useMayOn("write", "queue", name) && !system;
  const mayDelete = useMayOn("configure", "queue", name) && !system;
  const purge = async () => `Purged ${plural((await post(path`queues/${name}/purge`)).purged, "message")}.`;
  async function drop() {
    await remove(path`queues/${name}`);
    go(list);
    return `Deleted ${name}.`;
  }
  const loss = `${plural(depth, "message")} will be deleted for good.`;
  return html`${deadLetters && html`<${SendBack} name=${name} />`}
    ${mayPublish && html`<${PublishButton} queue=${name} />`}
    ${
      mayTake &&
      html`<${Action} kind="danger" needs=${["write", "queues"]} run=${purge}
        confirm=${{ title: `Purge ${name}?`, text: loss, verb: "Purge" }}>Purge<//>`
    }
    ${
      mayDelete &&
      html`<${Action} kind="danger" icon="trash" label="Delete the ${kind}" needs=${["configure", "queues"]}
        run=${drop} confirm=${{ title: `Delete ${name}?`, text: `The ${kind} and its ${loss}`, verb: "Delete" }} />`
    }`;
}

function Counts({ queue }) {
  const rates = useRates(queue, ({ published, delivered }) => ({ published, delivered }));
  return html`<${Figures}>
    <${Figure} label=${queue.kind === "stream" ? "Messages" : "Waiting"} value=${count(queue.depth)}
      note=${bytes(queue.bytes)}
      recent=${useRecent(queue).map((each) => each.depth)} />
    <${Figure} label="Published" value=${count(queue.published)} note=${rate(rates.published)} />
    <${Figure} label="Delivered" value=${count(queue.delivered)} note=${rate(rates.delivered)} />
    <${Figure} label="Consumers" value=${count(queue.consumers)} note="${count(queue.unacked)} awaiting an ack" />
    ${queue.deadLettered > 0 && html`<${Figure} label="Dead-lettered" value=${count(queue.deadLettered)} />`}
    <${Figure} label="Dropped" value=${count(queue.dropped)} tone=${queue.dropped ? "warn" : ""} />
  <//>`;
}

function Settings({ queue }) {
  const code = (value) => html`<code>${value}</code>`;
  const { policy } = queue;
  const listsBindings = may("read", "bindings") && !queue.system;
  const facts = [
    ["Kind", queue.kind],
    ["Policy", policy && html`<a href=${link("broker/policies", { search: policy })}>${policy}</a>`],
    ["First offset", queue.firstOffset],
    ["Next offset", queue.nextOffset],
    ...Object.entries(queue.arguments).map(([name, value]) => [code(name), text(value) || '""']),
    ...(listsBindings ? [] : queue.bindings).map(({ exchange, key }) => [
      "Bound to",
      html`${exchange || "the default exchange"} by ${code(key || '""')}`,
    ]),
    ...Object.entries(queue.cursors).map(([name, offset]) => [
      html`Reader ${code(name)}`,
      `at ${count(offset)}, ${count(queue.nextOffset - offset)} behind`,
    ]),
  ];
  return html`<${Card} title="Settings" padded><${Facts} facts=${facts} /><//>`;
}

/** The first rows of a list that belong to this queue. */
function Excerpt({ route, name, columns, rowKey, none }) {
  const rows = ({ items, total }) => html`<${Table} label=${route} columns=${columns} rows=${items} rowKey=${rowKey} />
    ${
      total > items.length &&
      html`<p class="padded small"><a href=${link(`broker/${route}`, { search: name })}>See all ${count(total)}</a></p>`
    }`;
  return html`<${Loaded} from=${usePolled(route, { queue: name, limit: ROWS_MAX })}>
    ${(page) => (page.total ? rows(page) : html`<p class="padded muted small">${none}</p>`)}
  <//>`;
}

function QueueConsumers({ queue: { name, consumers } }) {
  const { client, prefetch, unacked } = CONSUMER_COLUMNS;
  return html`<${Card} title="Consumers">
    <${Excerpt} route="consumers" name=${name} columns=${[client, prefetch, unacked]}
      none=${consumers ? "The server reads it, for a session, a sink or a bridge." : "No client is reading it."} />
  <//>`;
}

function QueueBindings({ name }) {
  const { from, key, actions } = BINDING_COLUMNS;
  const tools = useMayOn("write", "queue", name) && html`<${BindButton} queue=${name} />`;
  return html`<${Card} title="Bindings" tools=${tools}>
    <${Excerpt} route="bindings" name=${name} columns=${[from, key, actions]} rowKey=${bindingKey}
      none="It gets only what is sent to it by name." />
  <//>`;
}
