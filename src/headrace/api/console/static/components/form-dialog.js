// A form in a dialog, which stays open and says why when the server refuses it.
import { refresh } from "../lib/polling.js";
import { html, useState } from "../lib/preact.js";
import { announce, Dialog, useTask } from "./actions.js";
import { Button, Form } from "./controls.js";
import { Failure } from "./states.js";

/** `[values, bind]`. `bind(name)` gives a field, or a check box, its properties. */
export function useForm(initial) {
  const [values, setValues] = useState(initial);
  const bind = (name) => ({
    [typeof values[name] === "boolean" ? "checked" : "value"]: values[name],
    onValue: (value) => setValues((old) => ({ ...old, [name]: value })),
  });
  return [values, bind];
}

/** A button that opens `dialog(onClose)`. */
export function Opener({ dialog, children, ...button }) {
  const [open, setOpen] = useState(false);
  return html`<${Button} ...${button} onClick=${() => setOpen(true)}>${children}<//>
    ${open && dialog(() => setOpen(false))}`;
}

/**
 * `run` resolves to a sentence on what was done, or to nothing if the form has a further step.
 * `others` are buttons beside its own.
 */
export function FormDialog({ title, verb, kind = "", disabled, run, onClose, others, children }) {
  const [start, { busy, error }] = useTask(async () => {
    const done = await run();
    if (!done) return;
    announce(done);
    refresh();
    onClose();
  });
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <${Form} class="stack" onSubmit=${start}>
      ${children}
      <${Failure} error=${error} />
      <footer class="row">
        ${others}
        <${Button} onClick=${onClose}>Cancel<//>
        <${Button} type="submit" kind="primary ${kind}" disabled=${busy || disabled}>${verb}<//>
      </footer>
    <//>
  <//>`;
}
