// Buttons and fields.
import { html, useEffect, useId, useRef, useState } from "../lib/preact.js";
import { Icon } from "./icon.js";

const TYPING_PAUSE_MS = 250;

/**
 * With `href` it is a link. With `label` it shows only its icon. Disabled, it keeps the focus.
 * A double click acts once, unless the button `repeats`, as one that pages or zooms does.
 */
export function Button({ icon, label, kind = "", href, disabled, repeats, onClick, children, type = "button" }) {
  const shared = { class: `button ${kind} ${label ? "square" : ""}`, "aria-label": label, title: label };
  const content = [icon && html`<${Icon} name=${icon} />`, children];
  if (href) return html`<a ...${shared} href=${href}>${content}</a>`;
  // The second click of a double click would repeat the first, or undo it: Pause has become Resume by then.
  const click = (event) => (disabled || (event.detail > 1 && !repeats) ? event.preventDefault() : onClick?.(event));
  return html`<button ...${shared} type=${type} aria-disabled=${disabled} onClick=${click}>${content}</button>`;
}

/** A labelled input; `as` may be "select" or "textarea". */
export function Field({ label, as = "input", grows, inline, mono, onValue, children, ...rest }) {
  const id = useId();
  return html`<div class="field ${grows ? "grows" : ""} ${inline ? "inline" : ""}">
    <label for=${id}>${label}</label>
    <${as} id=${id} class=${mono && "mono"} spellcheck=${false} autocapitalize="off"
      onInput=${(event) => onValue(event.target.value)} ...${rest}>${children}<//>
  </div>`;
}

/** `options` is `[[value, label]]`. A value that is not among them is shown too. */
export function Select({ options, ...rest }) {
  const all = options.some(([value]) => value === rest.value)
    ? options
    : [...options, [rest.value, rest.value]];
  return html`<${Field} as="select" ...${rest}>
    ${all.map(([value, label]) => html`<option key=${value} value=${value}>${label}</option>`)}
  <//>`;
}

export function Check({ label, checked, onValue }) {
  return html`<label class="check">
    <input type="checkbox" checked=${checked} onChange=${(event) => onValue(event.target.checked)} />${label}
  </label>`;
}

/** A few options, `[[value, label]]`, side by side. */
export function Choices({ label, options, value, onValue }) {
  return html`<div class="choices" role="group" aria-label=${label}>
    ${options.map(
      ([option, name]) =>
        html`<button type="button" aria-pressed=${option === value}
          onClick=${() => onValue(option)}>${name}</button>`,
    )}
  </div>`;
}

/** What the user is typing, which starts again from `value` whenever that changes. */
export function useDraft(value) {
  const [draft, setDraft] = useState(value);
  useEffect(() => setDraft(value), [value]);
  return [draft, setDraft];
}

/** Reports its text when the typing pauses. */
export function Search({ label, value = "", onValue }) {
  const [draft, setDraft] = useDraft(value);
  const timer = useRef();
  useEffect(() => () => clearTimeout(timer.current), []);
  function typed({ target }) {
    setDraft(target.value);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => onValue(target.value), TYPING_PAUSE_MS);
  }
  return html`<div class="search">
    <${Icon} name="search" />
    <input type="search" aria-label=${label} placeholder=${label} value=${draft} onInput=${typed}
      spellcheck=${false} autocapitalize="off" />
  </div>`;
}

export function Form({ onSubmit, children, ...rest }) {
  function submit(event) {
    event.preventDefault();
    onSubmit();
  }
  return html`<form onSubmit=${submit} ...${rest}>${children}</form>`;
}
