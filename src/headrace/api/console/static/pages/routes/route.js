// One route: its counts at each stage, its controls and its playground.
import { Action } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Badge, Card, Fold, PageHead } from "../../components/layout.js";
import { Loaded, Notice } from "../../components/states.js";
import { Json } from "../../components/values.js";
import { path, post } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { Pipeline } from "./pipeline.js";
import { Playground } from "./playground.js";

export function State({ route }) {
  const [tone, state] = route.paused
    ? ["warn", "paused"]
    : route.held
      ? ["warn", "held back"]
      : ["good", "running"];
  return html`<${Badge} tone=${tone}>${state}<//>`;
}

export function PauseOrResume({ route: { id, paused }, compact }) {
  const [verb, icon, done] = paused
    ? ["Resume", "play", `Resumed ${id}.`]
    : ["Pause", "pause", `Paused ${id}. Its messages wait.`];
  const run = () => post(path`routes/${id}/${verb.toLowerCase()}`).then(() => done);
  return compact
    ? html`<${Action} kind="quiet" icon=${icon} label="${verb} ${id}" run=${run} />`
    : html`<${Action} kind=${paused ? "primary" : ""} icon=${icon} run=${run}>${verb}<//>`;
}

export function Route({ id }) {
  const polled = usePolled(path`routes/${id}`, {}, 1000);
  const route = polled.data;
  const flush = async () =>
    `Flushed ${plural((await post(path`routes/${id}/flush`)).flushed, "message")} from open windows.`;
  return html`<${PageHead} title=${id} back=${[link("routes"), "Routes"]} about=${
    route && html`<${State} route=${route} />`
  }>
      ${
        route &&
        html`<${Button} icon="trace" href=${link("trace", { topic: route.subscribe[0] })}>Trace<//>
        <${Action} icon="flush" run=${flush}>Flush<//>
        <${PauseOrResume} route=${route} />`
      }
    <//>
    <${Loaded} from=${polled}>
      ${() => html`${
        route.deadLetters > 0 &&
        html`<${Notice} tone="warn">
          ${plural(route.deadLetters, "message has", "messages have")} failed in this route.${" "}
          <a href=${link("broker/queues", { id: route.deadLetterQueue })}>See the dead letters</a>
        <//>`
      }
        <${Card} title="Pipeline"><${Pipeline} route=${route} /><//>
        <${Playground} route=${route} />
        <${Card}><${Fold} summary=${html`<strong>Config</strong>`}><${Json} value=${route.config} /><//><//>`}
    <//>`;
}
