// The topic tree, beside the live messages of the chosen topic.
import { Card } from "../../components/layout.js";
import { Empty, Loaded, Notice } from "../../components/states.js";
import { dateTime } from "../../lib/format.js";
import { adjust, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { Topic } from "./topic.js";
import { TopicTree, useTopicLevel } from "./topic-tree.js";

export function Topics() {
  const { topic } = place.use().query;
  const top = useTopicLevel();
  const choose = (node) => adjust({ topic: node.topic });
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
    <${topic ? Topic : NoneChosen} key=${topic} topic=${topic} />
  </div>`;
}

function NoneChosen() {
  return html`<${Card}>
    <${Empty} icon="topic" title="Choose a topic">
      Its messages, and those of the topics below it, appear here as they arrive.
    <//>
  <//>`;
}
