// A form drawn from a JSON Schema. It shows what is set or needed, and offers the rest with its description.
import { Button, Check, Field, Select } from "../../components/controls.js";
import { text } from "../../lib/format.js";
import { html, useState } from "../../lib/preact.js";
import { asTyped, emptyOf, fromTyped, isScalar, shapeFor, shapesOf, withMember } from "./schema.js";

// Offered from the start and first, by the title of their block, since most users need them.
const USUAL = {
  RouteConfig: ["id", "subscribe", "pipeline", "target"],
  TwinConfig: ["type", "id"],
  PublishConfig: ["topic"],
  FilterConfig: ["field", "op", "value"],
  SampleConfig: ["everyMs"],
  DeadbandConfig: ["absolute"],
  ProjectConfig: ["keep"],
  AlarmConfig: ["name", "signal", "above"],
  ModbusSource: ["name", "host", "port"],
  ModbusSignal: ["id", "holding"],
  OpcUaSignal: ["id"],
  OpcUaSource: ["name", "url", "browse"],
};
const BY_TARGET = { twin: "twin", local: "publish", northbound: "publish" };
const SCRIPT_KEYS = ["script", "source"];

/** `fault` is `{key, cause}`. The `fixed` keys of the outermost block cannot be changed. */
export function SchemaForm({ schema, value, onValue, fault, fixed }) {
  const form = { definitions: schema.$defs, fault, fixed };
  const shape = shapeFor(value, shapesOf(schema, form.definitions));
  if (!shape) return html`<p class="muted">Choose a <code>type</code>.</p>`;
  return html`<${Block} key=${shape.title} form=${form} shape=${shape} at="" value=${value} onValue=${onValue} />`;
}

function Help({ children: description }) {
  const pieces = (description ?? "").split("`");
  return description && html`<p class="muted small wraps">
    ${pieces.map((piece, at) => (at % 2 ? html`<code>${piece}</code>` : piece))}</p>`;
}

function Setting({ form, schema, name, at, value, onValue, tools }) {
  const shapes = shapesOf(schema, form.definitions);
  const shape = shapeFor(value, shapes);
  const cause = form.fault?.key === at && html`<p class="bad small wraps">${form.fault.cause}</p>`;
  const inner = { form, shape, at, name, onValue };
  if (shape && !isScalar(shape)) {
    const Content = shape.type === "array" ? List : shape.properties ? Block : Pairs;
    return html`<div class="settings stack tight ${cause ? "faulty" : ""}" role="group" aria-label=${name}>
      <div class="row"><strong class="grows">${name}</strong>${tools}</div>
      <${Help}>${schema.description}<//>${cause}
      <${Content} ...${inner} value=${value ?? emptyOf(shape)} />
    </div>`;
  }
  const longer = shapes.find((each) => each.properties);
  const main = longer && ["source", "value"].find((key) => key in longer.properties);
  const expand = () => onValue(main && value ? { [main]: value } : {});
  return html`<div class="setting ${cause ? "faulty" : ""}">
    <div class="row bottom">
      <${Scalar} name=${name} shapes=${shape ? shapes : []} usual=${schema.default} value=${value}
        disabled=${form.fixed.includes(at)} onValue=${onValue} />
      ${longer && html`<${Button} kind="quiet" icon="braces" label="More settings of ${name}" onClick=${expand} />`}
      ${tools}
    </div>
    <${Help}>${schema.description}<//>${cause}
  </div>`;
}

function Scalar({ name, shapes, usual, value, disabled, onValue }) {
  const [typed, setTyped] = useState("");
  const [only] = shapes.length === 1 ? shapes : [];
  if (only?.type === "boolean") {
    return html`<span class="grows"><${Check} label=${name} checked=${value ?? usual} onValue=${onValue} /></span>`;
  }
  if (only?.enum) {
    const options = only.enum.filter((each) => each !== null).map((each) => [text(each), text(each)]);
    return html`<${Select} grows label=${name} options=${options} value=${text(value ?? usual ?? "")}
      onValue=${(chosen) => onValue(only.enum.find((each) => text(each) === chosen))} />`;
  }
  // `1.` and `1.0` are both 1, and must stay as they were typed.
  const isCurrent = JSON.stringify(fromTyped(typed, shapes)) === JSON.stringify(value);
  const kind = SCRIPT_KEYS.includes(name) && { as: "textarea", rows: 4 };
  function type(now) {
    setTyped(now);
    onValue(now === "" ? undefined : fromTyped(now, shapes));
  }
  return html`<${Field} grows mono label=${name} ...${kind} autocomplete="off" disabled=${disabled}
    placeholder=${usual == null ? "" : text(usual)} value=${isCurrent ? typed : asTyped(value, shapes)}
    onValue=${type} />`;
}

const Remove = ({ name, onClick }) =>
  html`<${Button} kind="quiet" icon="close" label="Remove ${name}" onClick=${onClick} />`;

/** A menu of the keys of `properties`, each with its description. */
function Adding({ label, names, properties, onAdd }) {
  const options = names.map((name) => [name, `${name}: ${(properties[name].description ?? "").replaceAll("`", "")}`]);
  return html`<select class="adding" aria-label=${label}
      onChange=${({ target }) => (onAdd(target.value), (target.value = ""))}>
    <option value="">${label}…</option>
    ${options.map(([name, about]) => html`<option key=${name} value=${name}>${about}</option>`)}
  </select>`;
}

function Block({ form, shape, at, value, onValue }) {
  const [opened, setOpened] = useState([]); // shown though they are empty
  const { properties, required = [], title } = shape;
  const usual = [...required, ...(USUAL[title] ?? []), title === "RouteConfig" && BY_TARGET[value.target]];
  const ordered = new Set([...(USUAL[title] ?? []), ...Object.keys(properties)]);
  const known = [...ordered].filter((name) => at || !["type", "namespace"].includes(name));
  const isShown = (name) => Object.hasOwn(value, name) || usual.includes(name) || opened.includes(name);
  const unknown = Object.keys(value).filter((name) => !Object.hasOwn(properties, name));
  const others = known.filter((name) => !isShown(name));
  function set(name, member, stays = true) {
    setOpened((old) => [...old.filter((each) => each !== name), ...(stays ? [name] : [])]);
    onValue(withMember(value, name, member));
  }
  const removable = (name) => !usual.includes(name) || (typeof value[name] === "object" && !required.includes(name));
  return html`<div class="stack tight">
    ${[...known.filter(isShown), ...unknown].map(
      (name) => html`<${Setting} key=${name} form=${form} name=${name} at=${at ? `${at}.${name}` : name}
        schema=${unknown.includes(name) ? {} : properties[name]} value=${value[name]}
        onValue=${(member) => set(name, member)}
        tools=${removable(name) && html`<${Remove} name=${name} onClick=${() => set(name, undefined, false)} />`} />`,
    )}
    ${
      others.length > 0 &&
      html`<${Adding} label="Add a setting" names=${others} properties=${properties}
        onAdd=${(name) => setOpened([...opened, name])} />`
    }
  </div>`;
}

function List({ form, shape, at, name, value, onValue }) {
  const [edition, setEdition] = useState(0); // a member's form starts afresh when the order changes
  const [first] = shapesOf(shape.items, form.definitions);
  const isPipeline = first.title === "StageConfig";
  const members = value.length || !shape.minItems ? value : [emptyOf(first)];
  const set = (index, member) => onValue(members.with(index, member ?? emptyOf(first)));
  function rearrange(all) {
    setEdition(edition + 1);
    onValue(all);
  }
  function member(each, index) {
    const [kind, ...more] = isPipeline && each ? Object.keys(each) : [];
    const isStage = !more.length && Object.hasOwn(first.properties ?? {}, kind);
    const label = isStage ? kind : `${name} ${index + 1}`;
    const raise = () => rearrange(members.toSpliced(index - 1, 2, each, members[index - 1]));
    const tools = html`${isPipeline && index > 0 && html`<${Button} kind="quiet" icon="up" label="Move ${label} up" onClick=${raise} />`}
      <${Remove} name=${label} onClick=${() => rearrange(members.toSpliced(index, 1))} />`;
    const shared = { key: `${edition} ${index}`, form, name: label, tools };
    return isStage
      ? html`<${Setting} ...${shared} at="${at}[${index}].${kind}" schema=${first.properties[kind]}
          value=${each[kind]} onValue=${(settings) => set(index, { [kind]: settings ?? "" })} />`
      : html`<${Setting} ...${shared} at="${at}[${index}]" schema=${shape.items} value=${each}
          onValue=${(changed) => set(index, changed)} />`;
  }
  const addStage = (kind) => {
    const shapes = shapesOf(first.properties[kind], form.definitions);
    onValue([...members, { [kind]: emptyOf(shapeFor(undefined, shapes)) }]);
  };
  return html`${members.map(member)}
    ${
      isPipeline
        ? html`<${Adding} label="Add a stage" names=${Object.keys(first.properties)}
            properties=${first.properties} onAdd=${addStage} />`
        : html`<div><${Button} kind="quiet" icon="plus" onClick=${() => onValue([...members, emptyOf(first)])}>
            Add to ${name}<//></div>`
    }`;
}

/** A block whose keys the user chooses. */
function Pairs({ form, shape, at, name, value, onValue }) {
  const [key, setKey] = useState("");
  const schema = shape.additionalProperties ?? {};
  const set = (each, member) => onValue(withMember(value, each, member));
  const empty = () => emptyOf(shapeFor(undefined, shapesOf(schema, form.definitions)));
  function add() {
    set(key, empty());
    setKey("");
  }
  return html`${Object.entries(value).map(
    ([each, member]) => html`<${Setting} key=${each} form=${form} schema=${schema} name=${each} at="${at}.${each}"
      value=${member} onValue=${(changed) => set(each, changed ?? empty())}
      tools=${html`<${Remove} name=${each} onClick=${() => set(each, undefined)} />`} />`,
  )}
    <div class="row bottom">
      <${Field} grows mono label="A new name in ${name}" value=${key} onValue=${setKey} />
      <${Button} icon="plus" disabled=${!key || Object.hasOwn(value, key)} onClick=${add}>Add<//>
    </div>`;
}
