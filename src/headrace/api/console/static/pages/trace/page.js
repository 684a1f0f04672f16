import { Button, Field, Form, useDraft } from "../../components/controls.js";
import { Card, PageHead } from "../../components/layout.js";
import { Empty } from "../../components/states.js";
import { go, link, place } from "../../lib/place.js";
import { html, useState } from "../../lib/preact.js";
import { PublishButton } from "../broker/publish.js";
import { Journeys } from "./journeys.js";

export function TracePage() {
  const { topic = "", client = "", entity = "", losses } = place.use().query;
  const named = Object.fromEntries(Object.entries({ topic, client, entity }).filter(([, value]) => value));
  const chosen = Object.keys(named).length > 0;
  const subject = losses ? { ...named, losses: true } : named;
  const [runs, setRuns] = useState(0);
  const [topicDraft, setTopic] = useDraft(topic);
  const [clientDraft, setClient] = useDraft(client);
  const [entityDraft, setEntity] = useDraft(entity);

  function start() {
    const draft = {
      topic: topicDraft || (clientDraft || entityDraft ? "" : "#"),
      client: clientDraft,
      entity: entityDraft,
    };
    if (draft.topic === topic && draft.client === client && draft.entity === entity) setRuns(runs + 1);
    go("trace", { ...draft, losses });
  }

  return html`<${PageHead} title="Trace"
    about="Follow each message from its wire to its twin, and see where it stops.">
      <${PublishButton} topic=${/[+#]/.test(topic) ? "" : topic} />
    <//>
    <${Form} class="card padded row bottom" onSubmit=${start}>
      <${Field} label="Topic filter" grows mono placeholder="plant/#" value=${topicDraft} onValue=${setTopic} />
      <${Field} label="Client" grows mono placeholder="any" value=${clientDraft} onValue=${setClient} />
      <${Field} label="Twin" grows mono placeholder="any" value=${entityDraft} onValue=${setEntity} />
      <${Button} type="submit" kind="primary" icon="trace">Start tracing<//>
    <//>
    <${chosen ? Journeys : Introduction} key=${JSON.stringify([named, runs])} subject=${subject} />`;
}

function Introduction() {
  const action = html`<${Button} href=${link("trace", { topic: "#" })}>Trace every topic<//>`;
  return html`<${Card}>
    <${Empty} icon="trace" title="Where did that reading go?" action=${action}>
      Choose a topic, a client or a twin. Each new message then shows its steps: where it was queued, which
      filter dropped it, which twin it wrote and who was told. Tracing costs nothing while it is off.
    <//>
  <//>`;
}
