// The arguments of queues, exchanges and policies: to choose, and to read.
import { Button, Field, Select } from "../../components/controls.js";
import { NOTHING, text } from "../../lib/format.js";
import { html } from "../../lib/preact.js";

const number = (label) => ({ label, type: "number", min: 0, required: true });
const KNOWN = {
  "x-max-length": number("Most messages"),
  "x-max-length-bytes": number("Most bytes"),
  "x-overflow": {
    label: "When full",
    options: [
      ["drop-head", "Give up the oldest message"],
      ["reject-publish", "Refuse the new message"],
      ["reject-publish-dlx", "Refuse and dead-letter the new message"],
      ["drop-new", "Drop the new message silently"],
      ["hold-publishers", "Slow the publishers"],
    ],
  },
  "x-message-ttl": number("Messages expire after, in ms"),
  "x-dead-letter-exchange": { label: "Dead-letter exchange", placeholder: "empty: the default exchange" },
  "x-dead-letter-routing-key": { label: "Dead-letter routing key", required: true },
  "x-dead-letter-strategy": {
    label: "Dead letters are delivered",
    options: [
      ["at-least-once", "Even into a full queue"],
      ["at-most-once", "Only where there is room"],
    ],
  },
  "x-delivery-limit": { ...number("Most redeliveries"), min: -1 },
  "x-visibility-timeout": number("Redeliver without an ack after, in ms"),
  "x-consumer-timeout": number("Disconnect without an ack after, in ms"),
  "x-expires": number("Delete when unused for, in ms"),
  "x-max-priority": number("Highest priority"),
  "x-single-active-consumer": {
    label: "One consumer at a time",
    options: [
      [true, "Yes"],
      [false, "No"],
    ],
  },
  "x-max-age": { label: "Keep a stream's messages for", placeholder: "7D", required: true },
  "alternate-exchange": { label: "Exchange for what no binding takes", required: true },
};
const except = (...names) => Object.keys(KNOWN).filter((name) => !names.includes(name));

export const OFFERED = {
  queue: except("x-max-age", "alternate-exchange"),
  stream: ["x-max-age", "x-max-length", "x-max-length-bytes"],
  exchange: ["alternate-exchange"],
  policy: except("x-max-priority", "x-single-active-consumer"),
};

/** Edits `value`, which holds arguments as the API takes them. */
export function ArgumentFields({ offered, value, onValue }) {
  const set = (name, given) => onValue({ ...value, [name]: given });
  const unset = (name) => onValue(Object.fromEntries(Object.entries(value).filter(([key]) => key !== name)));
  const left = offered.filter((name) => !(name in value));
  return html`${Object.keys(value).map(
    (name) => html`<div class="row bottom" key=${name}>
      <${ArgumentField} name=${name} value=${value[name]} onValue=${(given) => set(name, given)} />
      <${Button} kind="quiet" icon="close" label="Remove ${name}" onClick=${() => unset(name)} />
    </div>`,
  )}
  ${
    left.length > 0 &&
    html`<${Select} label="Add a setting" value=""
      options=${[["", "Choose…"], ...left.map((name) => [name, `${KNOWN[name].label} (${name})`])]}
      onValue=${(name) => name && set(name, KNOWN[name].options?.[0][0] ?? "")} />`
  }`;
}

function ArgumentField({ name, value, onValue }) {
  const { label, options, ...input } = KNOWN[name] ?? { label: name };
  const shared = { label: `${label} (${name})`, grows: true, value };
  if (options) {
    const chosen = (given) => onValue(options.find(([option]) => String(option) === given)[0]);
    return html`<${Select} ...${shared} options=${options} onValue=${chosen} />`;
  }
  const typed = (given) => onValue(input.type === "number" && given !== "" ? Number(given) : given);
  return html`<${Field} ...${shared} ...${input} onValue=${typed} />`;
}

export function ArgumentList({ of }) {
  const pairs = Object.entries(of);
  if (!pairs.length) return html`<span class="muted">${NOTHING}</span>`;
  return html`<ul class="lines">
    ${pairs.map(([name, value]) => html`<li><code>${name}: ${text(value) || '""'}</code></li>`)}
  </ul>`;
}

/** Lines of `name: value`, as an object of texts. */
export function parseHeaders(lines) {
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
