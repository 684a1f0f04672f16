import { Dialog, useTask } from "../../components/actions.js";
import { Button, Check, Field, Form, Select } from "../../components/controls.js";
import { Failure, Notice } from "../../components/states.js";
import { post } from "../../lib/api.js";
import { refresh } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";

export const ENCODINGS = [
  ["text", "Text or JSON"],
  ["base64", "Base64"],
];
const QOS_LEVELS = ["0", "1", "2"].map((level) => [level, level]);
const OUTCOMES = {
  routed: ["good", "Published."],
  unrouted: ["warn", "Published, but no subscriber, queue or route takes this topic."],
  duplicate: ["warn", "Discarded as a duplicate of an earlier message."],
};

/** Publishes to a topic, or with `queue` straight into that queue. */
export function PublishButton({ kind, topic, queue }) {
  const [open, setOpen] = useState(false);
  return html`<${Button} kind=${kind} icon="send" onClick=${() => setOpen(true)}>Publish<//>
    ${open && html`<${PublishDialog} topic=${topic} queue=${queue} onClose=${() => setOpen(false)} />`}`;
}

function PublishDialog({ topic = "", queue, onClose }) {
  const [form, setForm] = useState({
    topic,
    payload: "",
    headers: "",
    encoding: "text",
    qos: "1",
    retain: false,
  });
  const bind = (name) => ({
    value: form[name],
    onValue: (value) => setForm((old) => ({ ...old, [name]: value })),
  });
  const [start, { busy, error, result }] = useTask(async () => {
    const { payload, encoding, retain } = form;
    const address = queue ? { queue } : { topic: form.topic, retain };
    const message = {
      ...address,
      payload,
      encoding,
      qos: Number(form.qos),
      headers: parseHeaders(form.headers),
    };
    const { outcome } = await post("messages", message);
    refresh();
    return OUTCOMES[outcome];
  });
  return html`<${Dialog} title=${queue ? `Publish to ${queue}` : "Publish a message"} onClose=${onClose}>
    <${Form} class="stack" onSubmit=${start}>
      ${
        !queue &&
        html`<${Field} label="Topic" mono required placeholder="plant/pump-1/flow"
        ...${bind("topic")} />`
      }
      <${Field} label="Payload" as="textarea" mono rows="6" placeholder='{"flow": 12.5}' ...${bind("payload")} />
      <${Field} label="Headers, one to a line" as="textarea" mono rows="2" placeholder="name: value"
        ...${bind("headers")} />
      <div class="row bottom">
        <${Select} label="Written as" options=${ENCODINGS} ...${bind("encoding")} />
        <${Select} label="QoS" options=${QOS_LEVELS} ...${bind("qos")} />
        ${!queue && html`<${Check} label="Retain" checked=${form.retain} onValue=${bind("retain").onValue} />`}
      </div>
      <${Failure} error=${error} />
      ${result && !busy && html`<${Notice} tone=${result[0]}>${result[1]}<//>`}
      <footer class="row">
        <${Button} onClick=${onClose}>Close<//>
        <${Button} type="submit" kind="primary" icon="send" disabled=${busy}>Send<//>
      </footer>
    <//>
  <//>`;
}

function parseHeaders(lines) {
  const pairs = lines
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [name, value] = line.split(/:(.*)/);
      if (value === undefined || !name.trim()) throw new Error(`Write the header “${line}” as name: value.`);
      return [name.trim(), value.trim()];
    });
  return Object.fromEntries(pairs);
}
