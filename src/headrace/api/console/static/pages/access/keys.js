// A user's API keys. The server keeps only their hashes, so a new one is shown once.
import { Action, announce, Dialog } from "../../components/actions.js";
import { Button, Field } from "../../components/controls.js";
import { Notice } from "../../components/states.js";
import { patch, path } from "../../lib/api.js";
import { html, useEffect } from "../../lib/preact.js";
import { store } from "../../lib/store.js";

/** The API's answer about a user who has just been given a key. */
export const newKey = store(null);

export function NewKey() {
  const user = newKey.use();
  useEffect(() => () => newKey.set(null), []); // or whoever logs in next would see it
  if (!user) return null;
  const close = () => newKey.set(null);
  const copy = () => navigator.clipboard.writeText(user.apiKey).then(() => announce("Copied the key."));
  return html`<${Dialog} title="The new key of ${user.name}" onClose=${close}>
    <${Notice} tone="warn">Copy it now. It cannot be shown again.<//>
    <${Field} label="API key" mono readonly value=${user.apiKey} onFocus=${({ target }) => target.select()} />
    <p class="muted small">It works as this user's password on every wire, and as a bearer token. Its id
      is <code>${user.keyIds.at(-1)}</code>.</p>
    <footer class="row">
      ${navigator.clipboard && html`<${Button} onClick=${copy}>Copy<//>`}
      <${Button} kind="primary" onClick=${close}>Done<//>
    </footer>
  <//>`;
}

export function Keys({ user: { name, keyIds }, onClose }) {
  const change = (edit) => patch(path`users/${name}`, edit);
  async function add() {
    newKey.set(await change({ apiKey: "add" }));
    return `Added a key for ${name}.`;
  }
  const revoking = (id) => ({
    label: `Revoke the key ${id}`,
    run: () => change({ revokeKey: id }).then(() => `Revoked the key ${id}.`),
    confirm: { title: `Revoke the key ${id}?`, text: "Whoever uses it is disconnected at once.", verb: "Revoke" },
  });
  return html`<${Dialog} title="API keys of ${name}" onClose=${onClose}>
    <p class="muted">To change a key with no outage, add one, give it to the client, and revoke the old one.</p>
    <ul class="lines divided">
      ${keyIds.map(
        (id) => html`<li class="row" key=${id}>
          <code>${id}</code><span class="last"><${Action} kind="quiet" icon="trash" ...${revoking(id)} /></span>
        </li>`,
      )}
      ${!keyIds.length && html`<li>This user has no key.</li>`}
    </ul>
    <footer class="row">
      <${Button} onClick=${onClose}>Close<//>
      <${Action} kind="primary" icon="plus" run=${add}>Add a key<//>
    </footer>
  <//>`;
}
