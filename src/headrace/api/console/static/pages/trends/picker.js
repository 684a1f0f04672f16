// Chooses signals: first a twin, then its attributes.
import { Dialog } from "../../components/actions.js";
import { Button, Check, Search } from "../../components/controls.js";
import { Loaded } from "../../components/states.js";
import { count } from "../../lib/format.js";
import { usePolled } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";
import { signalOf } from "./link.js";
import { SIGNALS_MAX } from "./trend.js";

const LISTED_MAX = 50;
const EVERY_MS = 30_000;

export function Picker({ signals, onSignals, onClose }) {
  const [entity, setEntity] = useState();
  const [twinSearch, setTwinSearch] = useState("");
  return html`<${Dialog} title="Add signals" onClose=${onClose}>
    ${
      entity
        ? html`<${Signals} entity=${entity} signals=${signals} onSignals=${onSignals} />`
        : html`<${Twins} search=${twinSearch} onSearch=${setTwinSearch} onChoose=${setEntity} />`
    }
    <footer class="row">
      <span class="muted small grows">${signals.length} of at most ${SIGNALS_MAX} signals</span>
      ${entity && html`<${Button} icon="left" onClick=${() => setEntity()}>Another twin<//>`}
      <${Button} kind="primary" onClick=${onClose}>Done<//>
    </footer>
  <//>`;
}

function List({ label, polled, none, item }) {
  const content = ({ items, total }) => html`<ul class="picks" aria-label=${label}>
    ${items.map((each) => html`<li>${item(each)}</li>`)}
    ${total === 0 && html`<li class="muted">${none}</li>`}
    ${total > items.length && html`<li class="muted">and ${count(total - items.length)} more; search for them</li>`}
  </ul>`;
  return html`<${Loaded} from=${polled}>${content}<//>`;
}

function Twins({ search, onSearch, onChoose }) {
  const polled = usePolled("twins/entities", { search, limit: LISTED_MAX }, EVERY_MS);
  const item = ({ id }) =>
    html`<button type="button" class="clipped" onClick=${() => onChoose(id)}>${id}</button>`;
  // A twin that was deleted is in no list, and still has its history.
  const none = /^\w+:\S+$/.test(search)
    ? html`No twin has this id now. Look in its history: ${item({ id: search })}`
    : "No twins match.";
  return html`<${Search} label="Search twins by id" value=${search} onValue=${onSearch} />
    <${List} label="Twins" polled=${polled} item=${item} none=${none} />`;
}

function Signals({ entity, signals, onSignals }) {
  const [search, setSearch] = useState("");
  const polled = usePolled("twins/signals", { entity, search, limit: LISTED_MAX }, EVERY_MS);
  function item({ attribute, label, unit }) {
    const signal = signalOf({ entity, attribute });
    const [isChosen, text] = [signals.includes(signal), unit ? `${label} (${unit})` : label];
    if (!isChosen && signals.length >= SIGNALS_MAX) return html`<span class="check muted">${text}</span>`;
    return html`<${Check} label=${text} checked=${isChosen}
      onValue=${(wanted) => onSignals(wanted ? [...signals, signal] : signals.filter((each) => each !== signal))} />`;
  }
  return html`<strong class="wraps">${entity}</strong>
    <${Search} label="Search signals" value=${search} onValue=${setSearch} />
    <${List} label="Signals" polled=${polled} item=${item}
      none=${search ? "No signals match." : "It has no history."} />`;
}

/** Those of a twin's signals that are charted unless others are chosen: numbers and switches, if it has any. */
export function firstSignals(items, most) {
  const plotted = ["number", "boolean"].flatMap((kind) => items.filter((each) => each.kind === kind));
  const others = items.toSorted((a, b) => (a.attribute === "location") - (b.attribute === "location"));
  return plotted.length ? plotted.slice(0, most) : others.slice(0, 1);
}
