// Runs a recent or a typed message through a copy of the route.
import { useTask } from "../../components/actions.js";
import { Button, Field, Form, Select } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Empty, Failure, Notice } from "../../components/states.js";
import { path, post } from "../../lib/api.js";
import { dateTime } from "../../lib/format.js";
import { laidOutIfJson, pretty } from "../../lib/json.js";
import { useKept } from "../../lib/kept.js";
import { ENCODINGS } from "../../lib/payloads.js";
import { usePolled } from "../../lib/polling.js";
import { html, useEffect, useMemo, useRef, useState } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { Results } from "./results.js";

/** A topic that `filter` matches, and a payload of the kind that such a topic carries. */
export function example(filter) {
  const topic = filter.replace(/[+#]/g, "example");
  const sample = { value: 12.5, quality: "GOOD", sourceTs: new Date().toISOString() };
  const envelope = { identity: { device: "example" }, body: { signal: { id: "flow" }, samples: [sample] } };
  return { topic, payload: pretty(topic.startsWith("ecv1/") ? envelope : { flow: 12.5 }), encoding: "text" };
}

/** `{items, tooLarge, error}`: the latest messages that match any of the filters, oldest first. */
export function useRecentMessages(filter) {
  const mayWatch = useMay("read", "topics") && filter.length > 0;
  const { data, stale, error } = usePolled(mayWatch ? "topics/recent" : null, { filter });
  return { ...(!stale && data), error };
}

export function MessageFields({ message, onValue, rows, children }) {
  const bind = (name) => ({ value: message[name], onValue: (value) => onValue({ ...message, [name]: value }) });
  return html`<${Field} label="Topic" mono required ...${bind("topic")} />
    <${Field} label="Payload" as="textarea" mono rows=${rows} ...${bind("payload")} />
    <div class="row bottom"><${Select} label="Written as" options=${ENCODINGS} ...${bind("encoding")} />${children}</div>`;
}

export function Playground({ route }) {
  const latest = useRecentMessages(route.subscribe).items?.at(-1);
  const recent = useMemo(() => latest && { ...latest, payload: laidOutIfJson(latest.payload) }, [latest]);
  const [typed, setTyped] = useKept(`playground:${route.id}`, null);
  const [real, setReal] = useState(); // it holds still, however many follow it
  const isEntered = useRef(false); // a field must not change under the cursor
  useEffect(() => void (real || isEntered.current || setReal(recent)), [recent]);
  const madeUp = useMemo(() => example(route.subscribe[0]), []);
  const { topic, payload, encoding } = typed ?? real ?? madeUp;
  const message = { topic, payload, encoding };
  function takeLatest() {
    setTyped(null);
    setReal(recent);
  }
  const origin = real ? `A real message, from ${dateTime(real.time)}` : "A made-up message, until a real one comes";
  const tools = html`${!typed && html`<span class="muted small">${origin}</span>`}
    ${recent && html`<${Button} icon="topic" onClick=${takeLatest}>Take the latest message<//>`}`;
  const [start, { busy, error, result }] = useTask(() => post(path`routes/${route.id}/try`, message));
  const hasPython = route.stages.some(({ stage }) => stage === "python");
  return html`<${Card} title="Playground" tools=${tools} padded>
    <div class="columns" onfocusin=${() => (isEntered.current = true)}>
      <${Form} class="stack" onSubmit=${start}>
        <${MessageFields} message=${message} onValue=${setTyped} rows="14">
          <${Button} type="submit" kind="primary last" icon="play" disabled=${busy}>Run<//>
        <//>
      <//>
      <div class="stack" aria-live="polite">
        <${Failure} error=${error} />
        ${
          hasPython &&
          !result &&
          html`<${Notice} tone="warn">
            This route's Python stage really runs, and may change files or other systems.<//>`
        }
        ${
          result
            ? html`<${Results} tried=${result} />`
            : !error &&
              html`<${Empty} icon="play" title="Try a message">
              See what each stage does with it, and what the target would get. The target gets nothing.
            <//>`
        }
      </div>
    </div>
  <//>`;
}
