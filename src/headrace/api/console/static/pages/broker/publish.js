import { Dialog, useTask } from "../../components/actions.js";
import { Button, Check, Field, Form, Select } from "../../components/controls.js";
import { Opener, useForm } from "../../components/form-dialog.js";
import { Failure, Notice } from "../../components/states.js";
import { post } from "../../lib/api.js";
import { ENCODINGS } from "../../lib/payloads.js";
import { refresh } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { parseHeaders } from "./arguments.js";

const QOS_LEVELS = ["0", "1", "2"].map((level) => [level, level]);

/** `[tone, text]` for the server's answer to `message`. */
function verdict({ outcome, notes = [] }, { topic, retain, payload }) {
  const kept = payload ? "Retained for later subscribers." : "Published, and nothing is retained there now.";
  const nobody = topic ? "no subscriber, queue or route takes this topic" : "no binding takes it";
  const [tone, text] = {
    routed: [notes.length ? "warn" : "good", "Published."],
    unrouted: retain ? ["good", `${kept} As yet, ${nobody}.`] : ["warn", `Published, but ${nobody}.`],
    duplicate: ["warn", "Discarded as a duplicate of an earlier message."],
    dropped: ["bad", "Not delivered."],
  }[outcome];
  return [tone, [text, ...notes].join(" ")];
}

/** Publishes to a topic, to an `exchange`, or straight into a `queue`. */
export function PublishButton({ kind, ...address }) {
  if (!useMay("write", "messages")) return null;
  const dialog = (onClose) => html`<${PublishDialog} ...${address} onClose=${onClose} />`;
  return html`<${Opener} kind=${kind} icon="send" dialog=${dialog}>Publish<//>`;
}

function PublishDialog({ topic = "", queue, exchange, onClose }) {
  const [form, bind] = useForm({
    topic,
    key: "",
    payload: "",
    headers: "",
    encoding: "text",
    qos: "1",
    retain: false,
  });
  const place = queue ?? exchange;
  const [start, { busy, error, result }] = useTask(async () => {
    const { payload, encoding, retain, key } = form;
    const address = queue ? { queue } : exchange ? { exchange, key } : { topic: form.topic, retain };
    const headers = parseHeaders(form.headers);
    const message = { ...address, payload, encoding, qos: Number(form.qos), headers };
    return verdict(await post("messages", message).finally(refresh), message);
  });
  return html`<${Dialog} title=${place ? `Publish to ${place}` : "Publish a message"} onClose=${onClose}>
    <${Form} class="stack" onSubmit=${start}>
      ${!place && html`<${Field} label="Topic" mono required placeholder="plant/pump-1/flow" ...${bind("topic")} />`}
      ${exchange && html`<${Field} label="Routing key" mono ...${bind("key")} />`}
      <${Field} label="Payload" as="textarea" mono rows="6" placeholder='{"flow": 12.5}' ...${bind("payload")} />
      <${Field} label="Headers, one to a line" as="textarea" mono rows="2"
        placeholder=${"priority: 5\nexpiration: 60000"} ...${bind("headers")} />
      <div class="row bottom">
        <${Select} label="Written as" options=${ENCODINGS} ...${bind("encoding")} />
        <${Select} label="QoS" options=${QOS_LEVELS} ...${bind("qos")} />
        ${!place && html`<${Check} label="Retain" ...${bind("retain")} />`}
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
