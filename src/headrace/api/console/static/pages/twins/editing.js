// Creating a twin, and changing one.
import { Action } from "../../components/actions.js";
import { Button, Check, Field } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { call, path, post, put, remove } from "../../lib/api.js";
import { go } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";
import { may, useMay, useMayOn } from "../../lib/rights.js";
import { typesOf } from "./entity.js";
import { Suggestions, useTypes } from "./filters.js";
import { BLANK, draftOf, readPosition, settingOf, ValueFields } from "./value-fields.js";

export function useMayEdit(entity) {
  const mayWriteType = useMayOn("write", "entityType", entity ? typesOf(entity)[0] : "*");
  return useMay("write", "twins") && Boolean(entity) && mayWriteType;
}

export function NewTwin() {
  if (!useMay("write", "twins")) return null;
  const dialog = (onClose) => html`<${TwinForm} onClose=${onClose} />`;
  return html`<${Opener} kind="primary" icon="plus" dialog=${dialog}>New twin<//>`;
}

function TwinForm({ onClose }) {
  const [{ type, name, position }, bind] = useForm({ type: "", name: "", position: "" });
  const [drafts, setDrafts] = useState([BLANK]);
  const isUri = /^[a-z][\w+.-]*:/i.test(name.trim());
  const id = isUri ? name.trim() : `urn:ngsi-ld:${type.trim()}:${name.trim().replace(/\s+/g, "-")}`;

  async function run() {
    const members = new Map(Object.entries({ id, type: type.trim() }));
    if (position.trim()) members.set("location", { type: "GeoProperty", value: readPosition(position) });
    for (const draft of drafts.filter((each) => each.name.trim() || each.text)) {
      const [member, { type: kind, value, unitCode }] = [draft.name.trim(), settingOf(draft)];
      if (!member) throw new Error(`The value “${draft.text}” needs a name.`);
      if (members.has(member)) throw new Error(`The name “${member}” is used twice.`);
      members.set(member, { type: kind, [kind === "Relationship" ? "object" : "value"]: value, unitCode });
    }
    await post("twins/entities", Object.fromEntries(members));
    go("twins", { id });
    return `Created ${id}.`;
  }

  return html`<${FormDialog} title="New twin" verb="Create" run=${run} onClose=${onClose}>
    <div class="value-fields">
      <${Field} label="Type" required list="new-twin-types" placeholder="Pump" ...${bind("type")} />
      <${Field} label="Name or id" required placeholder="pump-7" ...${bind("name")} />
    </div>
    <${Suggestions} id="new-twin-types" values=${useTypes().map((each) => each.type)} />
    ${type && name && html`<p class="muted small wraps">Its id will be <code>${id}</code>.</p>`}
    <${Field} label="Location (optional)" placeholder="latitude, longitude" ...${bind("position")} />
    <h3>Attributes</h3>
    ${drafts.map(
      (draft, at) => html`<${ValueFields} draft=${draft} onDraft=${(next) => setDrafts(drafts.with(at, next))} />`,
    )}
    <div><${Button} icon="plus" onClick=${() => setDrafts([...drafts, BLANK])}>Another attribute<//></div>
  <//>`;
}

export function DeleteTwin({ id }) {
  async function run() {
    await remove(path`twins/entities/${id}`);
    go("twins");
    return `Deleted ${id}.`;
  }
  const text = "Its history stays. If a route still gets its readings, the next one creates it again.";
  return html`<${Action} kind="danger" icon="trash" run=${run}
    confirm=${{ title: `Delete ${id}?`, text, verb: "Delete" }}>Delete<//>`;
}

export function AddAttribute({ id, taken }) {
  const dialog = (onClose) => html`<${AttributeForm} id=${id} taken=${taken} onClose=${onClose} />`;
  return html`<${Opener} icon="plus" label="Add an attribute" dialog=${dialog} />`;
}

export function EditAttribute({ id, attribute }) {
  const dialog = (onClose) => html`<${AttributeForm} id=${id} attribute=${attribute} onClose=${onClose} />`;
  return html`<${Opener} kind="quiet" icon="edit" label="Edit ${attribute.label}" dialog=${dialog} />`;
}

/** The source that can write this attribute to the twin's device. A twin's id ends in its device. */
function useSetPointSource(id, attribute) {
  const { data } = usePolled(
    attribute && may("write", "sources") && may("read", "sources") ? "sources" : null,
    { limit: 1000 },
    60_000,
  );
  const found = data?.items.filter(
    ({ device, writable }) => id.endsWith(`:${device}`) && writable.includes(attribute.label),
  );
  return found?.length === 1 ? found[0] : null;
}

function AttributeForm({ id, attribute, taken = [], onClose }) {
  const [draft, setDraft] = useState(attribute ? draftOf(attribute) : BLANK);
  const [toDevice, setToDevice] = useState(false);
  const source = useSetPointSource(id, attribute);
  const [name, datasetId] = [attribute?.name ?? draft.name.trim(), attribute?.datasetId];
  const route = path`twins/entities/${id}/attributes/${name}`;

  async function run() {
    if (!name) throw new Error("The attribute needs a name.");
    if (taken.includes(name)) throw new Error(`The twin has ${name} already. Edit that one.`);
    const setting = settingOf(draft);
    if (toDevice) {
      await post(path`sources/${source.name}/write`, { signal: attribute.label, value: setting.value });
      return "The device has taken it. The twin follows with its next reading.";
    }
    await put(route, { ...setting, datasetId });
    return `Set ${draft.name}.`;
  }
  async function erase() {
    await call("DELETE", route, { query: { datasetId } });
    onClose();
    return `Deleted ${draft.name}.`;
  }

  const confirm = { title: `Delete ${draft.name}?`, text: "Its history stays.", verb: "Delete" };
  const others =
    attribute &&
    html`<span class="grows"><${Action} kind="danger" run=${erase} confirm=${confirm}>Delete attribute<//></span>`;
  return html`<${FormDialog} title=${attribute ? `Edit ${attribute.label}` : "Add an attribute"}
    verb=${toDevice ? "Write to the device" : "Save"} run=${run} onClose=${onClose} others=${others}>
    <${ValueFields} draft=${draft} onDraft=${setDraft} />
    ${
      source &&
      html`<${Check} label="Write it to the device, through the source ${source.name} (${source.remote})"
        checked=${toDevice} onValue=${setToDevice} />`
    }
    ${attribute?.isReading && !toDevice && html`<p class="muted small">This is a reading, so the next one will replace what you set.</p>`}
  <//>`;
}
