// Any signals of any twins on one time axis. The address holds the whole view.
import { Action } from "../../components/actions.js";
import { Button, Select } from "../../components/controls.js";
import { Card, PageHead } from "../../components/layout.js";
import { Empty, Failure } from "../../components/states.js";
import { adjust, link, linkHere, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useEffect, useState } from "../../lib/preact.js";
import { AddAlarm } from "./add-alarm.js";
import { parseSignal, signalOf } from "./link.js";
import { firstSignals, Picker } from "./picker.js";
import { Trend, zoneIn } from "./trend.js";

const SIGNALS_OF_A_TWIN = 4;
const LAYOUTS = [
  ["", "One for each signal"],
  ["overlaid", "One for each unit"],
];

const setSignals = (signal) => adjust({ signal });

export function TrendsPage() {
  const { query, all } = place.use();
  const [isPicking, setPicking] = useState(false);
  const given = [...new Set(all("signal"))];
  const signals = given.filter((each) => parseSignal(each).attribute);
  const error = useWholeTwin(given);

  const removal = (signal, label) => html`<${Button} kind="quiet" icon="close" label="Remove ${label}"
    onClick=${() => setSignals(given.filter((each) => each !== signal))} />`;
  const seriesTools = (series) =>
    html`<a class="clipped small" href=${link("twins", { id: series.entity })}>${series.entity}</a>
      <span class="row joined"><${AddAlarm} series=${series} />${removal(series.signal, series.label)}</span>`;
  function missing(signal) {
    const { entity, attribute } = parseSignal(signal);
    return html`<p class="padded muted row">
      <span class="wraps"><strong>${attribute}</strong> of ${entity} has no history.</span>${removal(signal, attribute)}
    </p>`;
  }
  const add = html`<${Button} kind="primary" icon="plus" onClick=${() => setPicking(true)}>Add signals<//>`;
  const options = html`<${Select} label="Charts" options=${LAYOUTS} value=${query.layout ?? ""}
    onValue=${(layout) => adjust({ layout })} />`;

  return html`<${PageHead} title="Trends" about="Signals of any twins, side by side in time.">
      ${signals.length > 0 && navigator.clipboard && html`<${Action} run=${copyLink}>Copy link<//>`}
      ${signals.length > 0 && add}
    <//>
    <${Failure} error=${error} />
    ${
      signals.length
        ? html`<${Trend} title="Trend" signals=${signals} options=${options} seriesTools=${seriesTools}
          missing=${missing} />`
        : html`<${Card}><${Empty} icon="trend" title="No signals chosen" action=${add}>
            Choose attributes of any twins to compare them, with their gaps, bad readings and alarms.
          <//><//>`
    }
    ${isPicking && html`<${Picker} signals=${signals} onSignals=${setSignals} onClose=${() => setPicking(false)} />`}`;
}

/** Puts a twin's first signals in the place of a signal that names only the twin. */
function useWholeTwin(given) {
  const whole = given.find((each) => !parseSignal(each).attribute);
  const entity = whole && parseSignal(whole).entity;
  const { data, error, stale } = usePolled(entity ? "twins/signals" : null, { entity, limit: 1000 }, 60_000);
  useEffect(() => {
    if (!entity || !data || stale) return;
    const first = firstSignals(data.items, SIGNALS_OF_A_TWIN).map(({ attribute }) =>
      signalOf({ entity, attribute }),
    );
    setSignals(given.flatMap((each) => (each === whole ? first : each)));
  }, [data]);
  return error;
}

/** With the zone, so that whoever opens it sees the same days. */
async function copyLink() {
  await navigator.clipboard.writeText(
    new URL(linkHere({ timezone: zoneIn(place.get().query) }), location.href).href,
  );
  return "The link is copied.";
}
