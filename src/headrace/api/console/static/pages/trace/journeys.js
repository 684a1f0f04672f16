// The messages of a running trace, and the steps of the chosen one.
import { Button, Check } from "../../components/controls.js";
import { Badge, Card, Fold } from "../../components/layout.js";
import { Empty, Failure } from "../../components/states.js";
import { isLoss, Steps, toneOf } from "../../components/steps.js";
import { Clock, Message, preview } from "../../components/values.js";
import { useFeed } from "../../lib/feed.js";
import { plural } from "../../lib/format.js";
import { html, useRef, useState } from "../../lib/preact.js";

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

/** The step that best sums a journey up: its first loss, else its twin write, else its last. */
function verdict({ steps }) {
  return steps.find(isLoss) ?? steps.find((step) => step.outcome === "written") ?? steps.at(-1);
}

export function Journeys({ subject }) {
  const journeys = useRef(new Map()).current;
  const [, redraw] = useState();
  const [stopped, setStopped] = useState(false);
  const [lossesOnly, setLossesOnly] = useState(false);
  const [held, setHeld] = useState(null); // once one is chosen, the list holds still: {rows, chosen}
  const feed = useFeed("traces", stopped ? null : subject, (steps) => {
    record(journeys, steps);
    redraw({});
  });

  const newest = [...journeys.values()]
    .filter((each) => !lossesOnly || each.steps.some(isLoss))
    .slice(-JOURNEYS_SHOWN)
    .reverse();
  const rows = held?.rows ?? newest;
  const chosen = held?.chosen ?? rows[0];
  function filter(on) {
    setLossesOnly(on);
    setHeld(null);
  }

  const tools = html`<${Check} label="Only dropped or failed" checked=${lossesOnly} onValue=${filter} />
    ${feed.live && html`<${Badge} tone="good">Live<//>`}
    <${Button} icon=${stopped ? "play" : "stop"} onClick=${() => setStopped(!stopped)}>
      ${stopped ? "Continue" : "Stop"}
    <//>`;

  if (!chosen) {
    const title = lossesOnly && journeys.size ? "Nothing has been lost" : "Waiting for a message";
    const waiting = html`<${Empty} icon="trace" title=${title}>
      A trace follows new messages only.
      ${subject.entity && " If one was sent and is not here, it does not name this twin: trace its topic instead."}
    <//>`;
    return html`<div class="stack">
      <${Card} title="Messages" tools=${tools}>
        ${feed.error ? html`<${Failure} error=${feed.error} />` : waiting}
      <//>
    </div>`;
  }

  const row = (journey) =>
    html`<${Row} key=${journey.id} journey=${journey} chosen=${journey === chosen}
      onChoose=${() => setHeld({ rows, chosen: journey })} />`;
  const missed = feed.missed > 0 && `; ${plural(feed.missed, "other")} came too fast to follow`;
  const isBehind = newest[0] !== rows[0];
  return html`<div class="with-aside">
    <${Card} title="Messages" tools=${tools}>
      <${Failure} error=${feed.error} />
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

function Row({ journey, chosen, onChoose }) {
  const { message } = journey;
  const step = verdict(journey);
  return html`<button type="button" aria-pressed=${chosen} onClick=${onChoose}>
    <${Clock} time=${message.time} />
    <span class="clipped">${message.topic} <code class="muted">${preview(message.payload)}</code></span>
    <${Badge} tone=${toneOf(step)}>${step.outcome}<//>
  </button>`;
}
