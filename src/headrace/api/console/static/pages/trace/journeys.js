// The messages of a running trace, and the steps of the chosen one.
import { Button, Check } from "../../components/controls.js";
import { Badge, Card, Fold } from "../../components/layout.js";
import { Empty, Failure, Notice } from "../../components/states.js";
import { Steps } from "../../components/steps.js";
import { Clock, Message, preview } from "../../components/values.js";
import { useFeed } from "../../lib/feed.js";
import { plural } from "../../lib/format.js";
import { adjust } from "../../lib/place.js";
import { html, useRef, useState } from "../../lib/preact.js";
import { isLost, verdict } from "./verdict.js";

const JOURNEYS_KEPT = 2000;
const JOURNEYS_SHOWN = 50;

/** A journey is `{id, message, steps}`. They are kept oldest first. */
function record(journeys, steps) {
  for (const step of steps) {
    if (step.content && !journeys.has(step.message)) {
      journeys.set(step.message, { id: step.message, message: step.content, steps: [] });
    }
    journeys.get(step.message)?.steps.push(step);
  }
  for (const id of journeys.keys()) {
    if (journeys.size <= JOURNEYS_KEPT) break;
    journeys.delete(id);
  }
}

export function Journeys({ subject }) {
  const journeys = useRef(new Map()).current;
  const [, redraw] = useState();
  const [stopped, setStopped] = useState(false);
  const [held, setHeld] = useState(null); // once one is chosen, the list holds still: {rows, chosen}
  const feed = useFeed("traces", stopped ? null : subject, (steps) => {
    record(journeys, steps);
    redraw({});
  });

  const newest = [...journeys.values()]
    .filter(({ steps }) => !subject.losses || isLost(steps, subject)) // for those from before it was chosen
    .slice(-JOURNEYS_SHOWN)
    .reverse();
  const rows = held?.rows ?? newest;
  const chosen = held?.chosen ?? rows[0];
  function filter(on) {
    adjust({ losses: on || null });
    setHeld(null);
  }
  const troubles = html`<${Failure} error=${feed.error} />
    ${
      feed.interrupted &&
      html`<${Notice} tone="warn">The trace was interrupted. What came before it resumed was not followed.<//>`
    }`;

  const tools = html`<${Check} label="Only dropped or failed" checked=${Boolean(subject.losses)} onValue=${filter} />
    ${feed.live && html`<${Badge} tone="good">Live<//>`}
    <${Button} icon=${stopped ? "play" : "stop"} onClick=${() => setStopped(!stopped)}>
      ${stopped ? "Continue" : "Stop"}
    <//>`;

  if (!chosen) {
    const title = !feed.live ? "Not tracing now" : subject.losses ? "Waiting for a loss" : "Waiting for a message";
    const waiting = html`<${Empty} icon="trace" title=${title}>
      A trace follows new messages only.
      ${subject.losses && " This one looks at each of them, and lists those that are dropped, refused or fail."}
      ${subject.entity && !subject.losses && " If one was sent and is not here, it does not name this twin: trace its topic instead."}
    <//>`;
    return html`<div class="stack">
      <${Card} title="Messages" tools=${tools}>
        ${troubles}${!feed.error && waiting}
      <//>
    </div>`;
  }

  const row = (journey) =>
    html`<${Row} key=${journey.id} journey=${journey} subject=${subject} chosen=${journey === chosen}
      onChoose=${() => setHeld({ rows, chosen: journey })} />`;
  const missed = feed.missed > 0 && `; ${plural(feed.missed, "other")} came too fast to follow`;
  const isBehind = newest[0] !== rows[0];
  return html`<div class="with-aside">
    <${Card} title="Messages" tools=${tools}>
      ${troubles}
      <div class="journeys divided">${rows.map(row)}</div>
      <div class="pager">
        <span>${plural(journeys.size, "message")} kept${missed}</span>
        ${isBehind && html`<${Button} icon="up" onClick=${() => setHeld(null)}>Show newer<//>`}
      </div>
    <//>
    <${Journey} ...${chosen} />
  </div>`;
}

function Journey({ message, steps }) {
  return html`<${Card} title="Journey">
    <div class="divided">
      <div class="padded stack"><code class="wraps">${message.topic}</code><${Steps} steps=${steps} /></div>
      <${Fold} summary=${html`<strong>The message</strong>`}><${Message} message=${message} /><//>
    </div>
  <//>`;
}

function Row({ journey, subject, chosen, onChoose }) {
  const { message } = journey;
  const { label, tone, also } = verdict(journey.steps, subject);
  return html`<button type="button" aria-pressed=${chosen} onClick=${onChoose}>
    <${Clock} time=${message.time} />
    <span class="clipped">${message.topic} <code class="muted">${preview(message.payload)}</code></span>
    <span class="verdict">
      ${also && html`<span class="muted small">also ${also}</span>`} <${Badge} tone=${tone}>${label}<//>
    </span>
  </button>`;
}
