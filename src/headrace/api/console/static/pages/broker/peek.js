// A look at the messages of a queue or stream. They hold still while they are read.
import { Button, Field, Form, useDraft } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Empty, Loaded, Notice } from "../../components/states.js";
import { MessageRow } from "../../components/values.js";
import { path } from "../../lib/api.js";
import { count, dateTime } from "../../lib/format.js";
import { adjust, place } from "../../lib/place.js";
import { refresh, usePolled } from "../../lib/polling.js";
import { html, useEffect, useMemo, useState } from "../../lib/preact.js";

const PEEK_EVERY_MS = 3_600_000;
const PEEKED_MAX = 20;

export function Peek({ queue }) {
  const { name, kind } = queue;
  const { from = "" } = place.use().query;
  const [draft, setDraft] = useDraft(from);
  const peeked = usePolled(path`queues/${name}/messages`, { limit: PEEKED_MAX, offset: from }, PEEK_EVERY_MS);
  const peekedAt = useMemo(() => Date.now(), [peeked.data]);
  const countedAt = useMemo(() => Date.now(), [queue]);
  const hasChanged = Boolean(peeked.data) && countedAt > peekedAt && queue.revision !== peeked.data.revision;

  // An empty peek has nothing to hold still.
  const isWorthRepeating = hasChanged && !peeked.data.items.length && queue.depth > 0;
  const [repeatedAt, setRepeatedAt] = useState(0);
  useEffect(() => {
    if (!isWorthRepeating || Date.now() - repeatedAt < 1000) return;
    setRepeatedAt(Date.now());
    refresh();
  }, [isWorthRepeating, queue]);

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
  const empty = html`<${Empty} icon="queue" title="No messages">
    A peek shows up to ${PEEKED_MAX} messages and leaves them where they are.
  <//>`;
  const list = (items) => html`${
    hasChanged &&
    html`<${Notice} tone="warn">The ${kind} has changed since this peek, at ${dateTime(peekedAt)}. It now
      holds ${count(queue.depth)}.<//>`
  }
    <div class="divided">
      ${items.map((message, at) => html`<${MessageRow} message=${message} startsOpen=${at === 0} />`)}
    </div>`;
  return html`<${Card} title=${kind === "stream" ? "Messages" : "Next messages"} tools=${tools}>
    <${Loaded} from=${peeked}>${({ items }) => (items.length ? list(items) : empty)}<//>
  <//>`;
}
