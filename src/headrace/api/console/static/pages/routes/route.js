// One route: its counts at each stage, its controls, its playground and its versions.
import { Action } from "../../components/actions.js";
import { Button } from "../../components/controls.js";
import { Badge, Card, PageHead } from "../../components/layout.js";
import { Loaded, Notice } from "../../components/states.js";
import { path, post } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { Pipeline } from "./pipeline.js";
import { Playground } from "./playground.js";
import { Deleted, EditAndDelete, Owner, ROUTES, Settings, Stopped, useVersions, Versions } from "./stored.js";

function stateOf({ fault, paused, held, dropsWhilePaused }) {
  if (fault) return ["bad", "stopped"];
  if (paused) return dropsWhilePaused ? ["bad", "paused, dropping"] : ["warn", "paused"];
  return held ? ["warn", "held back"] : ["good", "running"];
}

export function State({ route }) {
  const [tone, state] = stateOf(route);
  return html`<${Badge} tone=${tone}>${state}<//>`;
}

export function PauseOrResume({ route: { id, paused, fault, dropsWhilePaused }, compact }) {
  if (fault) return null;
  const [verb, icon, done] = paused
    ? ["Resume", "play", `Resumed ${id}.`]
    : ["Pause", "pause", `Paused ${id}. Its messages ${dropsWhilePaused ? "are dropped" : "wait"}.`];
  const run = () => post(path`routes/${id}/${verb.toLowerCase()}`).then(() => done);
  const warning = {
    title: `Pause ${id}?`,
    text: "This route is set to drop, so every message that arrives while it is paused is lost. With onPause: hold they would wait.",
    verb: "Pause and drop",
  };
  const shared = { icon, run, needs: ["write", "routes"], confirm: !paused && dropsWhilePaused ? warning : undefined };
  return compact
    ? html`<${Action} kind="quiet" label="${verb} ${id}" ...${shared} />`
    : html`<${Action} kind=${paused ? "primary" : ""} ...${shared}>${verb}<//>`;
}

function Controls({ route }) {
  const flush = async () =>
    `Flushed ${plural((await post(path`routes/${route.id}/flush`)).flushed, "message")} from open windows.`;
  const type = route.config.twin?.type;
  const twins = link("twins", { type: type?.includes("{") ? undefined : type });
  const mayTrace = useMay("read", "traces");
  const maySeeTwins = useMay("read", "twins") && route.target === "twin";
  return html`${maySeeTwins && html`<${Button} icon="twin" href=${twins}>See twins<//>`}
    ${mayTrace && html`<${Button} icon="trace" href=${link("trace", { topic: route.subscribe[0] })}>Trace<//>`}
    <${Action} icon="flush" needs=${["write", "routes"]} run=${flush}>Flush<//>
    <${PauseOrResume} route=${route} />`;
}

/** A stopped route shows no pipeline, which otherwise has this figure. */
function Backlog({ route: { fault, queueDepth } }) {
  if (!fault || !queueDepth) return null;
  return html`<${Notice} tone="warn">${plural(queueDepth, "message waits", "messages wait")} until it runs again.<//>`;
}

function DeadLetters({ route: { deadLettersWaiting, deadLetterQueue } }) {
  if (!deadLettersWaiting) return null;
  return html`<${Notice} tone="warn">
    ${plural(deadLettersWaiting, "message that failed in this route waits", "messages that failed in this route wait")}.${" "}
    <a href=${link("broker/queues", { id: deadLetterQueue })}>See the dead letters</a>
  <//>`;
}

export function Route({ id }) {
  const polled = usePolled(path`routes/${id}`, {}, 1000);
  const versions = useVersions(ROUTES, id);
  const mayTry = useMay("write", "routes");
  const route = polled.data;
  const shared = { kind: ROUTES, name: id, row: route, versions };
  const about = route && html`<${State} route=${route} /> <${Owner} row=${route} />`;
  const content = () => html`<${Stopped} row=${route} /><${Backlog} route=${route} /><${DeadLetters} route=${route} />
    ${!route.fault && html`<${Card} title="Pipeline"><${Pipeline} key=${route.version} route=${route} /><//>`}
    ${!route.fault && mayTry && html`<${Playground} key=${id} route=${route} />`}
    <div class="columns"><${Settings} key=${route.version} ...${shared} /><${Versions} ...${shared} /></div>`;
  return html`<${PageHead} title=${id} back=${[link("routes"), "Routes"]} about=${about}>
      ${route && html`${!route.fault && html`<${Controls} route=${route} />`}<${EditAndDelete} ...${shared} />`}
    <//>
    ${
      !route && versions[0]?.deleted
        ? html`<${Deleted} ...${shared} />`
        : html`<${Loaded} from=${polled}>${content}<//>`
    }`;
}
