// Runs a pasted message through a copy of the route.
import { useTask } from "../../components/actions.js";
import { Button, Field, Form, Select } from "../../components/controls.js";
import { Badge, Card } from "../../components/layout.js";
import { Empty, Failure } from "../../components/states.js";
import { Steps } from "../../components/steps.js";
import { Json } from "../../components/values.js";
import { path, post } from "../../lib/api.js";
import { pretty } from "../../lib/json.js";
import { html, useState } from "../../lib/preact.js";
import { ENCODINGS } from "../broker/publish.js";

/** A topic that `filter` matches, and a payload of the kind that such a topic carries. */
function example(filter) {
  const topic = filter.replace(/[+#]/g, "example");
  const sample = { value: 12.5, quality: "GOOD", sourceTs: new Date().toISOString() };
  const envelope = { identity: { device: "example" }, body: { signal: { id: "flow" }, samples: [sample] } };
  return { topic, payload: pretty(topic.startsWith("ecv1/") ? envelope : { flow: 12.5 }), encoding: "text" };
}

export function Playground({ route }) {
  const [form, setForm] = useState(() => example(route.subscribe[0]));
  const bind = (name) => ({
    value: form[name],
    onValue: (value) => setForm((old) => ({ ...old, [name]: value })),
  });
  const [start, { busy, error, result }] = useTask(() => post(path`routes/${route.id}/try`, form));
  return html`<${Card} title="Playground" padded>
    <div class="columns">
      <${Form} class="stack" onSubmit=${start}>
        <${Field} label="Topic" mono required ...${bind("topic")} />
        <${Field} label="Payload" as="textarea" mono rows="14" ...${bind("payload")} />
        <div class="row bottom">
          <${Select} label="Written as" options=${ENCODINGS} ...${bind("encoding")} />
          <${Button} type="submit" kind="primary last" icon="play" disabled=${busy}>Run<//>
        </div>
      <//>
      <div class="stack" aria-live="polite">
        <${Failure} error=${error} />
        ${
          result
            ? html`<${Steps} steps=${result.steps} />${result.outputs.map(
                (output) => html`<${Output} ...${output} />`,
              )}`
            : !error &&
              html`<${Empty} icon="play" title="Try a message">
              See what each stage does with it, and what the target would get. Nothing is published or written.
            <//>`
        }
      </div>
    </div>
  <//>`;
}

function Output({ route, target, ...content }) {
  return html`<div class="stack tight">
    <div class="row"><h3>Output</h3>
      <${Badge} tone=${target === "deadLetter" ? "bad" : "accent"}>${target}<//></div>
    <${Json} value=${content} />
  </div>`;
}
