// One queue or stream: its counts, a look at its messages, and what can be done to it.
import { Action } from "../../components/actions.js";
import { Button, Field, Form, useDraft } from "../../components/controls.js";
import { Figure, Figures } from "../../components/figures.js";
import { Card, Facts, PageHead } from "../../components/layout.js";
import { Empty, Loaded } from "../../components/states.js";
import { MessageRow } from "../../components/values.js";
import { path, post, remove } from "../../lib/api.js";
import { bytes, count, plural, rate, text } from "../../lib/format.js";
import { adjust, go, link, place } from "../../lib/place.js";
import { refresh, usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useRates, useRecent } from "../../lib/series.js";
import { PublishButton } from "./publish.js";
import { Traits } from "./queues.js";

const PEEK_EVERY_MS = 3_600_000; // messages that are being read must hold still

export function Queue({ name }) {
  const polled = usePolled(path`queues/${name}`);
  const queue = polled.data;
  const [list, label] =
    place.use().tab === "streams" ? ["broker/streams", "Streams"] : ["broker/queues", "Queues"];
  return html`<${PageHead} title=${name} back=${[link(list), label]} about=${
    queue && html`<${Traits} queue=${queue} />`
  }>
      ${queue && html`<${Actions} queue=${queue} list=${list} />`}
    <//>
    <${Loaded} from=${polled}>
      ${() => html`<${Counts} queue=${queue} />
        <div class="with-aside"><${Peek} queue=${queue} /><${Settings} queue=${queue} /></div>`}
    <//>`;
}

function SendBack({ name }) {
  async function run() {
    const { sent, left, reason } = await post(path`queues/${name}/redrive`);
    const done = `Sent ${plural(sent, "dead letter")} back${left ? `; ${count(left)} left` : ""}`;
    if (reason) throw new Error(`${done}: ${reason}`);
    return `${done}.`;
  }
  return html`<${Action} kind="primary" icon="undo" run=${run}>Send back<//>`;
}

function Actions({ queue: { name, kind, depth, deadLetters, system }, list }) {
  const purge = async () => `Purged ${plural((await post(path`queues/${name}/purge`)).purged, "message")}.`;
  async function drop() {
    await remove(path`queues/${name}`);
    go(list);
    return `Deleted ${name}.`;
  }
  const loss = `${plural(depth, "message")} will be deleted for good.`;
  return html`${deadLetters && html`<${SendBack} name=${name} />`}
    ${!system && html`<${PublishButton} queue=${name} />`}
    ${
      kind === "queue" &&
      html`<${Action} kind="danger" run=${purge}
        confirm=${{ title: `Purge ${name}?`, text: loss, verb: "Purge" }}>Purge<//>`
    }
    ${
      !system &&
      html`<${Action} kind="danger" icon="trash" label="Delete the ${kind}" run=${drop}
      confirm=${{ title: `Delete ${name}?`, text: `The ${kind} and its ${loss}`, verb: "Delete" }} />`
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
    <${Figure} label="Dropped" value=${count(queue.dropped)} tone=${queue.dropped ? "warn" : ""} />
  <//>`;
}

function Peek({ queue: { name, kind } }) {
  const { from = "" } = place.use().query;
  const [draft, setDraft] = useDraft(from);
  const peeked = usePolled(path`queues/${name}/messages`, { limit: 20, offset: from }, PEEK_EVERY_MS);
  function peek() {
    adjust({ from: draft });
    refresh();
  }
  const tools = html`<${Form} class="row" onSubmit=${peek}>
    ${
      kind === "stream" &&
      html`<${Field} label="From offset" inline type="number" min="0" placeholder="newest" value=${draft}
        onValue=${setDraft} />`
    }
    <${Button} type="submit">Peek again<//>
  <//>`;
  return html`<${Card} title=${kind === "stream" ? "Messages" : "Next messages"} tools=${tools}>
    <${Loaded} from=${peeked}>
      ${({ items }) =>
        items.length
          ? html`<div class="divided">${items.map(
              (message, at) => html`<${MessageRow} message=${message} startsOpen=${at === 0} />`,
            )}</div>`
          : html`<${Empty} icon="queue" title="No messages">A peek shows up to 20 messages and leaves them
            where they are.<//>`}
    <//>
  <//>`;
}

function Settings({ queue }) {
  const code = (value) => html`<code>${value}</code>`;
  const facts = [
    ["Kind", queue.kind],
    ["First offset", queue.firstOffset],
    ["Next offset", queue.nextOffset],
    ...Object.entries(queue.arguments).map(([name, value]) => [code(name), text(value)]),
    ...queue.bindings.map(({ exchange, key }) => [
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
