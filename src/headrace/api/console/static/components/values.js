// Times, JSON and messages.
import { ago, bytes, clock, dateTime, NOTHING, text } from "../lib/format.js";
import { pretty } from "../lib/json.js";
import { html } from "../lib/preact.js";
import { Badge, Facts, Fold } from "./layout.js";

const COLOURED_CHARACTERS_MAX = 20_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;

export function Ago({ time }) {
  if (!time) return html`<span class="muted">${NOTHING}</span>`;
  return html`<time datetime=${time} title=${dateTime(time)}>${ago(time)}</time>`;
}

export function Clock({ time }) {
  return html`<time class="mono muted" datetime=${time} title=${dateTime(time)}>${clock(time)}</time>`;
}

export function Json({ value }) {
  const source = pretty(value);
  if (source.length > COLOURED_CHARACTERS_MAX) return html`<pre class="code" tabindex="0">${source}</pre>`;
  const kind = (token) => (token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "literal");
  const pieces = source.split(JSON_TOKEN);
  return html`<pre
    class="code">
      ${pieces.map((piece, at) => (at % 2 ? html`<span class=${kind(piece)}>${piece}</span>` : piece))}</pre>`;
}

/** A payload in a few words. Of a signal update, that is its last value. */
export function preview({ encoding, value, bytes: size }) {
  if (encoding === "base64") return `${bytes(size)} of binary`;
  const samples = value?.body?.samples;
  const sample = Array.isArray(samples) ? samples.at(-1) : undefined;
  return text(sample?.value ?? value?.body ?? value).slice(0, 200);
}

export function Payload({ payload: { encoding, value, bytes: size, truncated } }) {
  const decoded = encoding === "json" || encoding === "protobuf";
  return html`<div class="stack tight">
    <div class="row">
      <${Badge}>${encoding}<//><${Badge}>${bytes(size)}<//>
      ${truncated && html`<${Badge} tone="warn">only the start is shown<//>`}
    </div>
    ${decoded ? html`<${Json} value=${value} />` : size > 0 && html`<pre class="code" tabindex="0">${value}</pre>`}
  </div>`;
}

export function Message({ message }) {
  const facts = [
    ["Topic", message.topic],
    ["Time", message.time && dateTime(message.time)],
    ["Client", message.client],
    ["Delivery", `QoS ${message.qos}${message.retain ? ", retained" : ""}`],
    ["Offset", message.offset],
    ...Object.entries(message.headers).map(([name, value]) => [html`<code>${name}</code>`, text(value)]),
  ];
  return html`<div class="stack"><${Facts} facts=${facts} /><${Payload} payload=${message.payload} /></div>`;
}

/** A message as a row that opens. */
export function MessageRow({ message, startsOpen }) {
  const reason = message.headers["x-reason"] ?? message.headers["x-death"]?.[0]?.reason;
  const summary = html`<${Clock} time=${message.time} />
    <span class="clipped">${message.topic}</span>
    ${reason && html`<${Badge} tone="bad">${text(reason)}<//>`}
    <code class="grows clipped muted">${preview(message.payload)}</code>`;
  return html`<${Fold} summary=${summary} startsOpen=${startsOpen}><${Message} message=${message} /><//>`;
}
