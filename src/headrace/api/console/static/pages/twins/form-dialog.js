// A button that opens a form. A refusal is shown in the form, which keeps what was typed.
import { announce, Dialog, useTask } from "../../components/actions.js";
import { Button, Form } from "../../components/controls.js";
import { Failure } from "../../components/states.js";
import { refresh } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";

/** `form(close)` draws the dialog. */
export function Opener({ form, children, ...button }) {
  const [isOpen, setOpen] = useState(false);
  return html`<${Button} ...${button} onClick=${() => setOpen(true)}>${children}<//>
    ${isOpen && form(() => setOpen(false))}`;
}

/** `run` resolves to a sentence on what was done. `others` are buttons beside its own. */
export function FormDialog({ title, verb, run, onClose, others, children }) {
  const [submit, { busy, error }] = useTask(async () => {
    announce(await run());
    onClose();
    refresh();
  });
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <${Form} class="stack" onSubmit=${() => busy || submit()}>
      ${children}
      <${Failure} error=${error} />
      <footer class="row">
        ${others}
        <${Button} onClick=${onClose}>Cancel<//>
        <${Button} type="submit" kind="primary" disabled=${busy}>${verb}<//>
      </footer>
    <//>
  <//>`;
}
