// A draft's results on real messages: the latest on its topics, and one that the user gives.
import { Button, Check } from "../../components/controls.js";
import { Card, Fold } from "../../components/layout.js";
import { Empty, Failure } from "../../components/states.js";
import { call } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { html, useEffect, useState } from "../../lib/preact.js";
import { example, MessageFields, useRecentMessages } from "./playground.js";
import { Results } from "./results.js";

const MESSAGES_MAX = 20;
const TYPING_PAUSE_MS = 300;

/** `{data, error}` of a POST that follows `body`, once that has rested. The last answer stays meanwhile. */
export function useAnswer(route, body) {
  const [answer, setAnswer] = useState({});
  useEffect(() => {
    if (!body) return setAnswer({});
    const stop = new AbortController();
    const ask = () =>
      call("POST", route, { body, signal: stop.signal }).then(
        (data) => setAnswer({ data }),
        (error) => stop.signal.aborted || setAnswer({ error }),
      );
    const timer = setTimeout(ask, TYPING_PAUSE_MS);
    return () => (clearTimeout(timer), stop.abort());
  }, [route, JSON.stringify(body)]);
  return answer;
}

/** `checked` is the server's verdict on `draft`. `given` is a message to start with. */
export function Preview({ draft, checked, given }) {
  const [filter, setFilter] = useState([]);
  const [own, setOwn] = useState(given);
  const [held, setHeld] = useState(null);
  useEffect(() => void (checked?.subscribe.length && setFilter(checked.subscribe)), [checked]);
  const watched = useRecentMessages(filter);
  const latest = watched.items ?? [];
  const recent = held ?? latest;
  const isRepeat = recent.some(({ topic, payload }) => topic === own?.topic && payload === own.payload);
  const messages = [...recent, ...(own?.topic && !isRepeat ? [own] : [])].slice(-MESSAGES_MAX);
  const isValid = checked && !checked.fault;
  const { data, error } = useAnswer("routes/-/draft/try", isValid && messages.length > 0 && { ...draft, messages });

  const tools = html`<${Check} label="Keep these messages" checked=${held !== null}
    onValue=${(keeps) => setHeld(keeps ? latest : null)} />`;
  const isWatching = filter.length > 0;
  const tooLarge = watched.tooLarge > 0 ? `, and ${watched.tooLarge} too large to keep` : "";
  return html`<${Card} title="Preview" tools=${recent.length > 0 && tools} padded>
    <div class="results divided">
      <${Fold} summary=${html`<strong>Input</strong>
          <span class="muted">${isWatching ? plural(recent.length, "recent message") + tooLarge : "not watching yet"}</span>`}>
        <div class="stack tight">
          ${recent.map(({ topic, payload }) => html`<code class="clipped"><span class="muted">${topic}</span> ${payload}</code>`)}
          ${
            isWatching &&
            !recent.length &&
            html`<p class="muted">None has come since the editor opened, and none is retained.</p>`
          }
        </div>
      <//>
      ${
        own &&
        html`<${Fold} startsOpen=${!given} summary=${html`<strong>Your message</strong>
            <code class="grows clipped muted">${own.topic}</code>`}>
          <div class="stack tight"><${MessageFields} message=${own} onValue=${setOwn} rows="5">
            <${Button} kind="quiet last" icon="close" onClick=${() => setOwn(null)}>Leave it out<//>
          <//></div>
        <//>`
      }
    </div>
    ${!own && html`<div><${Button} icon="plus" onClick=${() => setOwn(example(filter[0] ?? "example"))}>Type a message<//></div>`}
    <${Failure} error=${error ?? watched.error} />
    ${
      data?.tried
        ? html`<${Results} tried=${data.tried} />`
        : !error &&
          html`<${Empty} icon="play" title=${isValid ? "Waiting for messages" : "No preview yet"}>
            ${isValid ? "Each message on its topics is" : "Once the route is valid, messages are"} run through a copy
            of it. Nothing is sent or written.
          <//>`
    }
  <//>`;
}
