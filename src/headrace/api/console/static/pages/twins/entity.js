// Reads an NGSI-LD entity in its normalized form.
import { text } from "../../lib/format.js";

const NOT_ATTRIBUTES = new Set([
  "id",
  "type",
  "scope",
  "createdAt",
  "modifiedAt",
  "deletedAt",
  "expiresAt",
  "@context",
]);
const VALUE_MEMBERS = ["value", "object", "languageMap", "vocab", "json", "valueList", "objectList"];
const exact = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 7,
  maximumFractionDigits: 2,
  roundingPriority: "morePrecision",
});

/** The part of an IRI that people use. */
export const localName = (name) => (name.includes("://") ? name.split(/[/#]/).at(-1) || name : name);
export const typesOf = (entity) => [entity.type].flat();

/** One `{name, label, kind, value, ...}` for each instance of each attribute. */
export function attributesOf(entity) {
  return Object.entries(entity)
    .filter(([name]) => !NOT_ATTRIBUTES.has(name))
    .flatMap(([name, instances]) => [instances].flat().map((instance) => attribute(name, instance)));
}

function attribute(name, instance) {
  const member = VALUE_MEMBERS.find((each) => each in instance);
  const signalId = instance.signalId?.value;
  return {
    name,
    // A signal whose id is no legal name, such as `Flow (l/s)`, is known to people by that id.
    label: typeof signalId === "string" && signalId ? signalId : localName(name),
    kind: instance.type,
    value: instance[member],
    targets: member?.startsWith("object")
      ? [instance[member]].flat().map((each) => each.object ?? each)
      : null,
    unit: instance.unitCode,
    datasetId: instance.datasetId,
    quality: instance.quality?.value,
    isReading: "observedAt" in instance,
    time: instance.observedAt ?? instance.modifiedAt,
  };
}

/** A value on one line. */
export function shown(value) {
  if (typeof value === "number") return Number.isInteger(value) ? String(value) : exact.format(value);
  if (value?.type === "Point" && Array.isArray(value.coordinates))
    return position(value.coordinates[1], value.coordinates[0]);
  return text(value?.["@value"] ?? value);
}

export const latitude = (degrees, digits = 4) =>
  `${Math.abs(degrees).toFixed(digits)}° ${degrees < 0 ? "S" : "N"}`;
export const longitude = (degrees, digits = 4) =>
  `${Math.abs(degrees).toFixed(digits)}° ${degrees < 0 ? "W" : "E"}`;
/** A line may break only between the two. */
export const position = (north, east) =>
  [latitude(north), longitude(east)].map((each) => each.replace(" ", "\u00a0")).join(", ");
