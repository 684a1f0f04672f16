// The topic tree, beside the live messages of the chosen topic.
import { Button } from "../../components/controls.js";
import { Badge, Card } from "../../components/layout.js";
import { Empty, Failure, Loaded, Notice } from "../../components/states.js";
import { Message, MessageRow } from "../../components/values.js";
import { useFeed } from "../../lib/feed.js";
import { dateTime, plural } from "../../lib/format.js";
import { adjust, link, place } from "../../lib/place.js";
import { html, useRef, useState } from "../../lib/preact.js";
import { TopicTree, useTopicLevel } from "./topic-tree.js";

const MESSAGES_KEPT = 12;

export function Topics() {
  const { topic } = place.use().query;
  const top = useTopicLevel();
  const [chosen, setChosen] = useState();
  function choose(node) {
    setChosen(node);
    adjust({ topic: node.topic });
  }
  if (top.data?.total === 0 && !top.search) {
    return html`<${Card}>
      <${Empty} icon="topic" title="Listening for topics" sample=${`headrace pub plant/pump-1 '{"flow": 12.5}'`}>
        Retained messages appear at once, and other topics with their next message. Publish one here, or from
        a terminal:
      <//>
    <//>`;
  }
  const since = top.data && html`<span class="muted small">Counted since ${dateTime(top.data.since)}</span>`;
  return html`<div class="with-aside">
    <${Card} title="Topic tree" tools=${since}>
      ${top.data?.full && html`<${Notice} tone="warn">The tree is full, so new topics are not added to it.<//>`}
      <${Loaded} from=${top}>${() => html`<${TopicTree} top=${top} chosen=${topic} onChoose=${choose} />`}<//>
    <//>
    <${topic ? LiveMessages : NoneChosen} key=${topic} topic=${topic}
      last=${chosen?.topic === topic && chosen?.last} />
  </div>`;
}

function NoneChosen() {
  return html`<${Card}>
    <${Empty} icon="topic" title="Choose a topic">
      Its messages, and those of the topics below it, appear here as they arrive.
    <//>
  <//>`;
}

function LiveMessages({ topic, last }) {
  const serial = useRef(0);
  const [messages, setMessages] = useState(last ? [{ ...last, serial: 0 }] : []);
  const [paused, setPaused] = useState(false);
  const filter = `${topic}/#`;
  const feed = useFeed("taps", paused ? null : { topic: filter }, (items) => {
    const fresh = items.slice(-MESSAGES_KEPT).map((message) => ({ ...message, serial: ++serial.current }));
    setMessages((old) => [...fresh.reverse(), ...old].slice(0, MESSAGES_KEPT));
  });
  const [latest, ...earlier] = messages;
  const tools = html`${feed.live && html`<${Badge} tone="good">Live<//>`}
    <${Button} icon=${paused ? "play" : "pause"} label=${paused ? "Resume" : "Pause"}
      onClick=${() => setPaused(!paused)} />
    <${Button} icon="trace" href=${link("trace", { topic: filter })}>Trace<//>`;
  const missed = `${plural(feed.missed, "message")} came too fast to show.`;
  const waiting = html`<${Empty} icon="topic" title="Waiting for a message">on <code>${filter}</code><//>`;
  return html`<${Card} title="Latest message" tools=${tools}>
    <${Failure} error=${feed.error} />
    <div class="divided">
      ${latest ? html`<div class="padded"><${Message} message=${latest} /></div>` : waiting}
      ${earlier.map((message) => html`<${MessageRow} key=${message.serial} message=${message} />`)}
      ${feed.missed > 0 && html`<p class="padded muted small">${missed}</p>`}
    </div>
  <//>`;
}
