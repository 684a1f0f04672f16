// Times, JSON and messages.
import { ago, bytes, clock, dateTime, NOTHING, text } from "../lib/format.js";
import { laidOut, pretty } from "../lib/json.js";
import { bytesOf, hexDump, textOf } from "../lib/payloads.js";
import { html, useMemo, useState } from "../lib/preact.js";
import { Choices } from "./controls.js";
import { Badge, Facts, Fold } from "./layout.js";

const COLOURED_CHARACTERS_MAX = 20_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

export function Ago({ time }) {
  if (!time) return html`<span class="muted">${NOTHING}</span>`;
  return html`<time datetime=${time} title=${dateTime(time)}>${ago(time)}</time>`;
}

export function Clock({ time }) {
  return html`<time class="mono muted" datetime=${time} title=${dateTime(time)}>${clock(time)}</time>`;
}

/** `source` is JSON text, to be shown in place of a `value`. */
export function Json({ value, source = pretty(value) }) {
  if (source.length > COLOURED_CHARACTERS_MAX) return html`<pre class="code" tabindex="0">${source}</pre>`;
  const kind = (token) => (token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "literal");
  const pieces = source.split(JSON_TOKEN);
  return html`<pre class="code">
      ${pieces.map((piece, at) => (at % 2 ? html`<span class=${kind(piece)}>${piece}</span>` : piece))}</pre>`;
}

/** A payload in a few words. Of a signal update, that is its last value. */
export function preview({ encoding, value, raw, bytes: size }) {
  if (encoding === "base64") return `${bytes(size)} of binary`;
  const samples = value?.body?.samples;
  const sample = Array.isArray(samples) ? samples.at(-1) : undefined;
  const inner = sample?.value ?? value?.body;
  const isAsSent = inner == null && encoding === "json" && raw;
  return (isAsSent ? textOf({ raw: raw.slice(0, 800) }) : text(inner ?? value)).slice(0, 200);
}

const code = (source, kind = "") => html`<pre class="code ${kind}" tabindex="0">${source}</pre>`;
const asText = (payload) => code(textOf(payload));
const asHex = (payload) => code(hexDump(bytesOf(payload)), "hex");
const VIEWS = {
  json: { JSON: (payload) => html`<${Json} source=${laidOut(textOf(payload))} />`, Raw: asText, Hex: asHex },
  protobuf: { Decoded: ({ value }) => html`<${Json} value=${value} />`, Hex: asHex, Base64: ({ raw }) => code(raw) },
  text: { Raw: asText, Hex: asHex },
  base64: { Hex: asHex, Raw: asText, Base64: ({ value }) => code(value) },
};

export function Payload({ payload }) {
  const { encoding, bytes: size, truncated } = payload;
  const [chosen, setChosen] = useState();
  const names = Object.keys(VIEWS[encoding]);
  const view = names.includes(chosen) ? chosen : names[0];
  const content = useMemo(() => size > 0 && VIEWS[encoding][view](payload), [payload, view]);
  return html`<div class="stack tight">
    <div class="row">
      <${Badge}>${encoding === "base64" ? "binary" : encoding}<//><${Badge}>${bytes(size)}<//>
      ${truncated && html`<${Badge} tone="warn">only the start is shown<//>`}
      ${
        size > 0 &&
        html`<span class="last"><${Choices} label="View of the payload" options=${names.map((name) => [name, name])}
          value=${view} onValue=${setChosen} /></span>`
      }
    </div>
    ${content}
  </div>`;
}

export function Message({ message }) {
  const isOnTopic = message.exchange === "amq.topic";
  const facts = [
    ["Topic", isOnTopic ? message.topic : null],
    ["Exchange", message.exchange],
    ["Routing key", isOnTopic ? null : message.routingKey],
    ["Time", message.time && dateTime(message.time)],
    ["Client", message.client],
    ["Delivery", `QoS ${message.qos}${message.retain ? ", sent to be retained" : ""}`],
    ["Offset", message.offset],
    ...Object.entries(message.headers).map(([name, value]) => [html`<code>${name}</code>`, text(value)]),
  ];
  return html`<div class="stack"><${Facts} facts=${facts} /><${Payload} payload=${message.payload} /></div>`;
}

/** A message as a row that opens. */
export function MessageRow({ message, startsOpen, children }) {
  const reason = message.headers["x-reason"] ?? message.headers["x-death"]?.[0]?.reason;
  const summary = html`<${Clock} time=${message.time} />
    <span class="clipped">${message.exchange === "amq.topic" ? message.topic : message.routingKey}</span>
    ${reason && html`<${Badge} tone="bad">${text(reason)}<//>`}
    <code class="grows clipped muted">${preview(message.payload)}</code>`;
  return html`<${Fold} summary=${summary} startsOpen=${startsOpen}>
    <div class="stack"><${Message} message=${message} />${children}</div>
  <//>`;
}
