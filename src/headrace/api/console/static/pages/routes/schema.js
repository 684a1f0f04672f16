// Reads the JSON Schema of a route or a source, for the form that is drawn from it.
import { isExactNumber, parse } from "../../lib/json.js";

const isBlock = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isExactNumber(value);

/** The shapes that a value may have, with references followed and without null. */
export function shapesOf(schema, definitions) {
  if (schema.$ref) return [definitions[schema.$ref.split("/").pop()]];
  if (schema.anyOf) return schema.anyOf.flatMap((each) => shapesOf(each, definitions));
  return schema.type === "null" ? [] : [schema];
}

export const isScalar = (shape) => shape.type !== "object" && shape.type !== "array";

/** The shape in which `value` is edited. None if it fits none, and is then edited as JSON. */
export function shapeFor(value, shapes) {
  if (value == null) return shapes.find(isScalar) ?? shapes[0];
  if (Array.isArray(value)) return shapes.find((shape) => shape.type === "array");
  if (!isBlock(value)) return shapes.find(isScalar);
  const blocks = shapes.filter((shape) => shape.type === "object");
  return blocks.length > 1 ? blocks.find((shape) => shape.properties.type.enum[0] === value.type) : blocks[0];
}

export function emptyOf(shape) {
  return { object: {}, array: [], boolean: false }[shape.type] ?? shape.enum?.[0] ?? "";
}

/** What was typed. Where more than text is allowed, `80` is a number and `"80"` is text. */
export function fromTyped(typed, shapes) {
  if (shapes.length && shapes.filter(isScalar).every((shape) => shape.type === "string")) return typed;
  try {
    return parse(typed);
  } catch {
    return typed;
  }
}

export function asTyped(value, shapes) {
  if (value === undefined) return "";
  return typeof value === "string" && fromTyped(value, shapes) === value ? value : JSON.stringify(value);
}

/** A copy with one member set, in its place, or without it if `member` is undefined. */
export function withMember(block, name, member) {
  const entries = Object.entries({ ...block, [name]: member });
  return Object.fromEntries(entries.filter(([, each]) => each !== undefined));
}
