// A route's stages in a row, each with what went in, what came out and what was lost.
import { count, rate, text } from "../../lib/format.js";
import { html } from "../../lib/preact.js";
import { useRates } from "../../lib/series.js";
import { outputs } from "./counts.js";

function totals(route) {
  return { in: route.in, out: outputs(route), ...route.stages.map((stage) => stage.out) };
}

export function Pipeline({ route }) {
  const rates = useRates(route, totals);
  const source = [
    ["Received", route.in],
    ["Waiting", route.queueDepth],
    ["Dropped: queue full", route.dropped, "warn"],
    ["Own output, ignored", route.echoes, "muted"],
  ];
  const target = [
    ["Written", outputs(route)],
    ["Skipped: paused, or no value", route.skipped, "warn"],
    ["Not published", route.publishFailures, "bad"],
  ];
  return html`<ol class="pipeline">
    <${Part} name="Source" about=${route.subscribe.join(", ")} perSecond=${rates.in} counts=${source} />
    ${route.stages.map(
      (stage, at) => html`<${Part} name=${stage.stage} about=${settings(route.config.pipeline?.[at]?.[stage.stage])}
        perSecond=${rates[at]} counts=${stageCounts(stage)} />`,
    )}
    ${route.target !== "none" && html`<${Part} name="Target" about=${route.target} perSecond=${rates.out} counts=${target} />`}
  </ol>`;
}

function settings(config) {
  if (!config || typeof config !== "object") return text(config);
  return Object.entries(config)
    .map(([name, value]) => `${name}: ${text(value)}`)
    .join(", ");
}

function stageCounts(stage) {
  return [
    ["In", stage.in],
    ["Out", stage.out],
    ...Object.entries(stage.dropped).map(([reason, total]) => [`Dropped: ${reason}`, total, "warn"]),
    ["Failed", stage.failed, "bad"],
    ["Keys held", stage.keys, "muted"],
    ["Keys evicted", stage.evicted, "warn"],
  ];
}

/** A count is `[label, total, tone]`. Those with a tone are shown only when they are not zero. */
function Part({ name, about, perSecond, counts }) {
  return html`<li aria-label=${name}>
    <div class="flow-title"><strong class="clipped">${name}</strong>
      <span class="flow-rate">${rate(perSecond)}</span></div>
    <code class="clipped muted" title=${about}>${about}</code>
    <dl>
      ${counts
        .filter(([, total, tone]) => total || !tone)
        .map(
          ([label, total, tone]) => html`<div class=${tone}><dt>${label}</dt><dd>${count(total)}</dd></div>`,
        )}
    </dl>
  </li>`;
}
