// One topic: its latest messages and those below it, and what the broker retains for it.
import { Action } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Badge, Card } from "../../components/layout.js";
import { Empty, Failure, Notice } from "../../components/states.js";
import { Message, MessageRow } from "../../components/values.js";
import { call } from "../../lib/api.js";
import { useFeed } from "../../lib/feed.js";
import { dateTime, plural } from "../../lib/format.js";
import { textOf } from "../../lib/payloads.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useEffect, useRef, useState } from "../../lib/preact.js";
import { may, useMayOn } from "../../lib/rights.js";
import { newRouteLink } from "../routes/link.js";

const MESSAGES_KEPT = 12;

/** The tree keeps only the start of a payload, so its size stands in for the rest. */
const identity = ({ topic, time, payload }) =>
  JSON.stringify([topic, time, payload.bytes, payload.bytes <= 2048 && (payload.raw ?? payload.value)]);

/**
 * The newest first. A tap begins with what is retained, which may be older than the tree's last value, and
 * does so again after each pause. What the tap brings replaces the tree's copy, which lacks the headers.
 */
function merged(known, fresh) {
  const repeated = new Set(fresh.filter((each) => each.retain).map(identity));
  const seen = new Set(fresh.map(identity));
  const kept = known.filter((each) => !(each.isFromTree ? seen : repeated).has(identity(each)));
  const age = (a, b) => new Date(b.time) - new Date(a.time) || (b.isFromTree ?? 0) - (a.isFromTree ?? 0);
  return [...fresh.toReversed(), ...kept].sort(age).slice(0, MESSAGES_KEPT);
}

export function Topic({ topic }) {
  const cut = topic.lastIndexOf("/");
  const query = { parent: cut < 0 ? [] : [topic.slice(0, cut)], name: [topic.slice(cut + 1)] };
  const { data } = usePolled("topics", query);
  const node = data?.items[0];
  return html`<div class="stack">
    <${LiveMessages} topic=${topic} last=${node?.last} since=${data?.since} />
    ${node?.retained && may("read", "retained") && html`<${Retained} topic=${topic} />`}
  </div>`;
}

function LiveMessages({ topic, last, since }) {
  const serial = useRef(0);
  const [messages, setMessages] = useState([]);
  const [paused, setPaused] = useState(false);
  const filter = `${topic}/#`;
  const numbered = (message) => ({ ...message, serial: ++serial.current });
  const feed = useFeed("taps", paused ? null : { topic: filter }, (items) => {
    const fresh = items.map(numbered);
    setMessages((old) => merged(old, fresh));
  });
  // Only once: later, the tree may hold a message that the broker then refused.
  useEffect(() => {
    if (!last) return;
    const first = { ...numbered(last), isFromTree: 1 };
    setMessages((old) => (old.some((each) => identity(each) === identity(last)) ? old : merged([first, ...old], [])));
  }, [Boolean(since)]);

  const [latest, ...earlier] = messages;
  const tools = html`${feed.live && html`<${Badge} tone="good">Live<//>`}
    <${Button} icon=${paused ? "play" : "pause"} label=${paused ? "Resume" : "Pause"}
      onClick=${() => setPaused(!paused)} />
    ${may("read", "traces") && html`<${Button} icon="trace" href=${link("trace", { topic: filter })}>Trace<//>`}`;
  const missed = `${plural(feed.missed, "message")} came too fast to show.`;
  const waiting = html`<${Empty} icon="topic" title="Waiting for a message">on <code>${filter}</code><//>`;
  const isFromBefore = latest && since && new Date(latest.time) < new Date(since);
  return html`<${Card} title="Latest message" tools=${tools}>
    <${Failure} error=${feed.error} />
    ${feed.interrupted && html`<${Notice} tone="warn">The connection was lost, so some messages were not seen.<//>`}
    <div class="divided">
      ${
        latest
          ? html`<div class="padded stack">
            <${Message} message=${latest} />
            ${
              isFromBefore &&
              html`<p class="muted small">This is the retained message. Others that were published
                before ${dateTime(since)} were not seen.</p>`
            }
            <${StartRoute} message=${latest} />
          </div>`
          : waiting
      }
      ${earlier.map(
        (message) => html`<${MessageRow} key=${message.serial} message=${message}>
          <${StartRoute} message=${message} />
        <//>`,
      )}
      ${feed.missed > 0 && html`<p class="padded muted small">${missed}</p>`}
    </div>
  <//>`;
}

function StartRoute({ message: { topic, payload } }) {
  if (!may("configure", "routes")) return null;
  const isText = ["json", "text"].includes(payload.encoding) && !payload.truncated;
  const href = newRouteLink({ topic, payload: isText ? textOf(payload) : undefined });
  return html`<div><${Button} icon="route" href=${href}>Start a route<//></div>`;
}

function Retained({ topic }) {
  const [message] = usePolled("retained", { topic }).data?.items ?? [];
  const confirm = {
    title: `Clear the retained message of ${topic}?`,
    text: "Later subscribers no longer get it. Those who are subscribed now are not told.",
    verb: "Clear",
  };
  const run = () => call("DELETE", "retained", { query: { topic } }).then(() => `Cleared ${topic}.`);
  const tools =
    useMayOn("write", "topic", topic) &&
    html`<${Action} kind="danger" needs=${["write", "retained"]} confirm=${confirm} run=${run}>Clear<//>`;
  if (!message) return null;
  return html`<${Card} title="Retained message" tools=${tools}><${MessageRow} message=${message} /><//>`;
}
