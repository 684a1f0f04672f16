// Edits a route or a source, as a form or as YAML. The server checks the draft while the user types.
import { announce, useTask } from "../../components/actions.js";
import { Button, Choices, Field } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Failure, Loaded, Notice } from "../../components/states.js";
import { get, path, post, put } from "../../lib/api.js";
import { parse } from "../../lib/json.js";
import { useKept } from "../../lib/kept.js";
import { go } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";
import { Difference } from "./difference.js";
import { Preview, useAnswer } from "./preview.js";
import { SchemaForm } from "./schema-form.js";
import { ROUTES } from "./stored.js";

const ONCE_MS = 3_600_000;

/** The draft outlasts leaving the page. It is kept as text, so that large integers keep their digits. */
function useWork(keptAs, start) {
  const [encoded, keep] = useKept(`draft:${keptAs}`, null);
  return [encoded ? parse(encoded) : start, (work) => keep(work && JSON.stringify(work)), encoded !== null];
}

/**
 * `name` and `version` are those of what is being changed, and absent for a new one. `quick` is
 * `{label, Form}`, a shorter form to start with. `Above` is drawn over the whole form.
 */
export function Editor({ kind, name, version = null, config, keptAs, message, quick, Above }) {
  const start = { mode: quick ? "quick" : "form", draft: { config }, version };
  const [work, setWork, isChanged] = useWork(`${kind.noun} ${keptAs}`, start);
  const [note, setNote] = useState("");
  const [theirs, setTheirs] = useState(null);
  const [refusal, setRefusal] = useState(null);
  const { mode, draft } = work;
  const tryPath = `${kind.area}/-/draft/try`;
  const schema = usePolled(`${kind.area}/-/schema`, {}, ONCE_MS);
  const { data: checked, error: checkError } = useAnswer(tryPath, draft);
  const setConfig = (changed) => setWork({ ...work, draft: { config: changed } });

  async function read() {
    const now = await post(tryPath, draft);
    if (!now.config) throw new Error(now.fault.cause);
    return now;
  }
  async function switchTo(next) {
    try {
      const { text, config: parsed } = await read();
      if (next !== mode) setWork({ ...work, mode: next, draft: next === "text" ? { text } : { config: parsed } });
      setRefusal(null);
    } catch (error) {
      setRefusal(error);
    }
  }
  function leave(to) {
    setWork(null);
    go(kind.page, { id: to });
  }
  const [save, { busy }] = useTask(async () => {
    const base = theirs ? theirs.version : work.version;
    try {
      const saving = name ?? (await read()).config[kind.nameKey];
      if (!saving) throw new Error(`Give it ${kind === ROUTES ? "an id" : "a name"}.`);
      const saved = await put(path`${kind.area}/${saving}/definition`, { ...draft, version: base, note });
      announce(`Saved ${saving} as version ${saved.version}.`);
      leave(saving);
    } catch (error) {
      if (name && [409, 412].includes(error.status)) setTheirs(await otherVersion(kind, name, base));
      setRefusal(error);
    }
  });

  const modes = [...(quick ? [["quick", quick.label]] : []), ["form", "Form"], ["text", "YAML"]];
  const fault = (isChanged || name) && checked?.fault; // an empty form is no mistake yet
  const fields = { value: draft.config, onValue: setConfig };
  return html`<div class="columns editor">
    <${Card} title="Settings" padded tools=${html`<${Choices} label="Edit as" options=${modes} value=${mode} onValue=${switchTo} />`}>
      ${mode === "quick" && html`<${quick.Form} ...${fields} />`}
      ${mode === "form" && Above && html`<${Above} ...${fields} />`}
      ${
        mode === "form" &&
        html`<${Loaded} from=${schema}>${(data) => html`<${SchemaForm} schema=${data} fault=${fault}
          fixed=${name ? [kind.nameKey] : []} ...${fields} />`}<//>`
      }
      ${
        mode === "text" &&
        html`<${Field} label="YAML" as="textarea" mono wrap="off" rows="22" value=${draft.text}
          onValue=${(text) => setWork({ ...work, draft: { text } })} />`
      }
      <div class="saving stack tight">
        ${
          fault &&
          html`<${Notice} tone="warn">${mode === "text" && fault.line && `Line ${fault.line}: `}${
            fault.key && mode !== "quick" && html`<code>${fault.key}</code>: `
          }${fault.cause}<//>`
        }
        ${checked?.warnings.map((warning) => html`<${Notice} tone="warn">Check this: ${warning}.<//>`)}
        <${Failure} error=${checkError} />
        ${refusal && html`<${Notice} tone="bad">Nothing was changed: ${refusal.message}<//>`}
        ${
          theirs?.text &&
          html`<p class="muted">What saving would change in version ${theirs.version}:</p>
            <${Difference} before=${theirs.text} after=${checked?.text ?? ""} />`
        }
        <div class="row bottom">
          <${Field} grows label="Note" maxlength="500" placeholder="Why, for the list of versions" value=${note}
            onValue=${setNote} />
          <${Button} onClick=${() => leave(name)}>${theirs ? "Discard mine" : "Cancel"}<//>
          <${Button} kind="primary ${theirs ? "danger" : ""}" icon="check" disabled=${busy} onClick=${save}>
            ${theirs ? "Save over theirs" : "Save"}<//>
        </div>
      </div>
    <//>
    ${kind === ROUTES && html`<${Preview} draft=${draft} checked=${checked} given=${message} />`}
  </div>`;
}

/** What somebody else has saved since `base`, if anybody has. A deletion has no version and no text. */
async function otherVersion(kind, name, base) {
  const now = await get(path`${kind.area}/${name}/definition`).catch((error) =>
    error.status === 404 ? { owner: "store", version: null } : null,
  );
  return now?.owner === "store" && now.version !== base ? now : null;
}
