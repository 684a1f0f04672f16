// The fields for an attribute's value. Its kind is chosen, so that `21,5` never becomes text unnoticed.
import { Field, Select } from "../../components/controls.js";
import { isExactNumber, parse, pretty } from "../../lib/json.js";
import { html } from "../../lib/preact.js";

const KINDS = {
  number: { label: "Number", type: "Property", read: readNumber },
  text: { label: "Text", type: "Property", read: (text) => text },
  boolean: { label: "True or false", type: "Property", read: (text) => text === "true" },
  json: { label: "JSON", type: "Property", read: readJson },
  twin: { label: "Another twin", type: "Relationship", read: (text) => text.trim(), placeholder: "its id" },
  position: {
    label: "Position",
    type: "GeoProperty",
    read: readPosition,
    placeholder: "latitude, longitude",
  },
};
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const TRUTHS = ["false", "true"].map((each) => [each, each]);

export const BLANK = { name: "", kind: "number", text: "", unit: "" };

function readNumber(typed) {
  const text = typed.trim();
  if (!NUMBER.test(text) || !Number.isFinite(Number(text)))
    throw new Error(`“${text}” is not a number such as 21.5`);
  return /^-?[1-9]\d*$/.test(text) ? parse(text) : Number(text);
}

function readJson(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`it is not JSON (${error.message})`);
  }
}

export function readPosition(text) {
  const parts = text.split(",");
  if (parts.length !== 2)
    throw new Error(`“${text}” is not a latitude and a longitude, such as 52.52, 13.40`);
  return { type: "Point", coordinates: parts.map(readNumber).reverse() };
}

/** The draft of an attribute as `attributesOf` gives it. */
export function draftOf({ label, kind: type, value, unit = "" }) {
  const draft = (kind, text) => ({ name: label, kind, text, unit, type });
  if (type === "GeoProperty" && value.type === "Point" && value.coordinates.length === 2)
    return draft("position", value.coordinates.toReversed().join(", "));
  if (typeof value === "number" || isExactNumber(value)) return draft("number", JSON.stringify(value));
  if (typeof value === "boolean") return draft("boolean", String(value));
  // A field of one line would drop line breaks.
  if (typeof value === "string" && !/[\r\n]/.test(value))
    return draft(type === "Relationship" ? "twin" : "text", value);
  return draft("json", pretty(value));
}

/** `{type, value, unitCode}`. It throws if the text is not of the chosen kind. */
export function settingOf({ name, kind, text, unit }) {
  const { type, read } = KINDS[kind];
  try {
    return { type, value: read(text), unitCode: (kind === "number" && unit.trim()) || undefined };
  } catch (error) {
    throw new Error(`${name}: ${error.message}.`);
  }
}

/** A draft with a `type` is of an attribute that exists, whose name and type stay. */
export function ValueFields({ draft, onDraft }) {
  const set = (member) => (value) => onDraft({ ...draft, [member]: value });
  const kinds = Object.entries(KINDS)
    .filter(([kind, { type }]) => !draft.type || type === draft.type || kind === "json")
    .map(([kind, { label }]) => [kind, label]);
  const value = { label: "Value", onValue: set("text"), autofocus: Boolean(draft.type) };
  return html`<div class="value-fields">
    ${!draft.type && html`<${Field} label="Name" value=${draft.name} onValue=${set("name")} />`}
    <${Select} label="Kind" options=${kinds} value=${draft.kind} onValue=${set("kind")} />
    ${
      draft.kind === "boolean"
        ? html`<${Select} ...${value} options=${TRUTHS} value=${String(draft.text === "true")} />`
        : html`<${Field} ...${value} value=${draft.text} placeholder=${KINDS[draft.kind].placeholder}
            ...${draft.kind === "json" && { as: "textarea", mono: true, rows: 5 }} />`
    }
    ${draft.kind === "number" && html`<${Field} label="Unit" value=${draft.unit} onValue=${set("unit")} />`}
  </div>`;
}
