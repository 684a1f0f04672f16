// What a trial gave: each stage's output, then the target's.
import { Badge, Fold } from "../../components/layout.js";
import { Notice } from "../../components/states.js";
import { isLoss, Steps } from "../../components/steps.js";
import { Json } from "../../components/values.js";
import { count, plural } from "../../lib/format.js";
import { html } from "../../lib/preact.js";

const OPEN_MAX = 3;

export function Results({ tried: { steps, stages, outputs, outputCount, alarms, notes } }) {
  const losses = steps.filter(isLoss).length;
  return html`<div class="stack tight">
    ${notes.map((note) => html`<${Notice} tone="warn">${note}<//>`)}
    <div class="results divided">
      ${stages.map((stage, at) => html`<${Stage} key="${at} ${stage.stage}" ...${stage} />`)}
      ${
        alarms.length > 0 &&
        html`<${Part} name="Alarms" badges=${html`<${Badge} tone="bad">${plural(alarms.length, "event")}<//>`}>
          ${alarms.map(({ event, message }) => html`<p class="wraps"><${Badge}>${event}<//> ${message}</p>`)}
        <//>`
      }
      <${Part} name="Target" badges=${html`<${Badge} tone="accent">${plural(outputCount, "output")}<//>`}>
        <${Some} total=${outputCount} items=${outputs.map((output) => html`<${Output} ...${output} />`)} />
      <//>
      ${
        steps.length > 0 &&
        html`<${Part} key=${losses > 0} name="What happened" startsOpen=${losses > 0 && steps.length <= OPEN_MAX}>
          <${Steps} steps=${steps} />
        <//>`
      }
    </div>
  </div>`;
}

function Part({ name, badges, startsOpen = true, children }) {
  return html`<div role="group" aria-label="${name} result">
    <${Fold} startsOpen=${startsOpen} summary=${html`<strong>${name}</strong>${badges}`}>
      <div class="stack tight">${children}</div>
    <//>
  </div>`;
}

function Stage({ stage, in: entered, out, failed, dropped, outputs }) {
  const badges = html`<span class="muted">${count(entered)} in, ${count(out)} out</span>
    ${Object.entries(dropped).map(([reason, total]) => html`<${Badge} tone="warn">${count(total)} dropped: ${reason}<//>`)}
    ${failed > 0 && html`<${Badge} tone="bad">${count(failed)} failed<//>`}`;
  const items = outputs.map(
    ({ topic, payload }) => html`<code class="clipped muted">${topic}</code><${Json} value=${payload} />`,
  );
  return html`<${Part} name=${stage} badges=${badges}><${Some} total=${out} items=${items} /><//>`;
}

/** The first few, and the others behind a fold. */
function Some({ total, items }) {
  if (!total) return html`<p class="muted">Nothing.</p>`;
  const shown = items.length > OPEN_MAX ? 1 : OPEN_MAX;
  const rest = items.slice(shown);
  const summary = `${count(rest.length)} more${total > items.length ? `, of ${count(total - shown)}` : ""}`;
  return html`${items.slice(0, shown)}
    ${rest.length > 0 && html`<${Fold} summary=${summary}><div class="stack tight">${rest}</div><//>`}`;
}

function Output({ route, target, ...content }) {
  return html`<div><${Badge} tone=${target === "deadLetter" ? "bad" : "accent"}>${target}<//></div>
    <${Json} value=${content} />`;
}
