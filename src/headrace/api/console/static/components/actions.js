// Things that the user does: asked about if they destroy, and then reported on.
import { refresh } from "../lib/polling.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { may, rights } from "../lib/rights.js";
import { store } from "../lib/store.js";
import { Button } from "./controls.js";
import { Icon } from "./icon.js";
import { Failure } from "./states.js";

const TOAST_MS = 6000;
const toast = store(null);

/** Tells the user what was done. */
export const announce = (text) => toast.set({ text });

export function Toast() {
  const shown = toast.use();
  useEffect(() => {
    const timer = setTimeout(() => toast.set(null), TOAST_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return html`<div class="toast-area" role="status">
    ${shown && html`<div class="toast"><${Icon} name="check" />${shown.text}</div>`}
  </div>`;
}

/** `[start, {busy, error, result}, reset]` for an async function. */
export function useTask(task) {
  const [state, setState] = useState({});
  async function start() {
    setState(({ result }) => ({ busy: true, result }));
    try {
      setState({ result: await task() });
    } catch (error) {
      setState({ error });
    }
  }
  return [start, state, () => setState({})];
}

/** The browser's own modal dialog, which keeps the focus inside and closes on Escape. */
export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    return () => element.close(); // gives the focus back
  }, []);
  return html`<dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
    <div class="stack"><h2>${title}</h2>${children}</div>
  </dialog>`;
}

/**
 * A button. `run` resolves to a sentence on what was done. `confirm` is `{title, text, verb}`.
 * With `needs`, which is `[verb, area]`, it is offered only to a user who has that right.
 */
export function Action({ run, confirm, needs, children, ...button }) {
  rights.use();
  const [asking, setAsking] = useState(false);
  const [start, { busy, error }, reset] = useTask(async () => {
    announce(await run().finally(refresh));
    setAsking(false);
  });
  function close() {
    setAsking(false);
    reset();
  }
  if (needs && !may(...needs)) return null;
  return html`<${Button} ...${button} disabled=${busy || button.disabled}
      onClick=${confirm ? () => setAsking(true) : start}>${children}<//>
    ${
      (asking || error) &&
      html`<${Dialog} title=${confirm?.title ?? "That did not work"} onClose=${close}>
      ${confirm && html`<p class="muted">${confirm.text}</p>`}
      <${Failure} error=${error} />
      <footer class="row">
        <${Button} onClick=${close}>${confirm ? "Cancel" : "Close"}<//>
        ${confirm && html`<${Button} kind="primary danger" disabled=${busy} onClick=${start}>${confirm.verb}<//>`}
      </footer>
    <//>`
    }`;
}
