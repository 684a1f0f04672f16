// The list of twins.
import { Select } from "../../components/controls.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { Ago } from "../../components/values.js";
import { NOTHING } from "../../lib/format.js";
import { adjust, link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { attributesOf, localName, shown, typesOf } from "./entity.js";
import { attributeNames, Filters, Mistakes, NoMatches, useAdvice, useTypes } from "./filters.js";
import { FirstRead, useReadAhead } from "./first-read.js";

const ATTRIBUTE_COLUMNS_MAX = 6;

const ID = {
  label: "Id",
  kind: "name",
  sort: "id",
  cell: ({ id }) => html`<a href=${link("twins", { id })}>${id}</a>`,
};
const CHANGED = {
  label: "Changed",
  kind: "number muted",
  sort: "modifiedAt",
  cell: (entity) => html`<${Ago} time=${entity.modifiedAt} />`,
};
const TYPE = {
  label: "Type",
  kind: "wide-only",
  sort: "type",
  cell: (entity) => html`<${Types} entity=${entity} />`,
};
const SUMMARY = { label: "Attributes", kind: "fills wide-only", cell: summary };
const MEMBERS = { "": "Creation", id: "Id", type: "Type", modifiedAt: "Last change" };

/** Without the digest that ends the name of a signal whose id is no legal name. */
const plainName = (name) => localName(name).replace(/__[0-9a-f]{8,}$/, "");

export function Types({ entity }) {
  return html`<span class="row">${typesOf(entity).map((type) => html`<${Badge}>${localName(type)}<//>`)}</span>`;
}

/** Plain values first, since they say the most in the least room. */
function byBrevity(attributes) {
  return attributes.toSorted((a, b) => (a.kind !== "Property") - (b.kind !== "Property"));
}

function summary(entity) {
  return byBrevity(attributesOf(entity))
    .slice(0, ATTRIBUTE_COLUMNS_MAX)
    .map(
      ({ label, value }) =>
        html`<span class="pair"><span class="muted">${label}</span> ${shown(value).slice(0, 60)}</span>`,
    );
}

function attributeColumn(name, all, isKey) {
  const own = all.filter((each) => each.name === name);
  return {
    label: own[0]?.label ?? localName(name),
    kind: `${isKey ? "" : "wide-only"} ${own.some((each) => typeof each.value === "number") ? "number" : "brief"}`,
    sort: name,
    cell(entity) {
      const found = attributesOf(entity).filter((each) => each.name === name);
      return found.map(({ value }) => shown(value).slice(0, 200)).join(" · ") || NOTHING;
    },
  };
}

/** `named` attributes always get a column. Twins of one type are alike, so their first few others do too. */
function columnsOf(entities, named, isOneType) {
  const all = byBrevity(entities.flatMap(attributesOf));
  const usual = isOneType ? [...new Set(all.map(({ name }) => name))].slice(0, ATTRIBUTE_COLUMNS_MAX) : [];
  const names = [...new Set([...named.filter((name) => !usual.includes(name)), ...usual])];
  const attributes = names.map((name) => attributeColumn(name, all, named.includes(name)));
  const changed = named.length ? { ...CHANGED, kind: `${CHANGED.kind} wide-only` } : CHANGED;
  return isOneType ? [ID, ...attributes, changed] : [ID, TYPE, ...attributes, SUMMARY, changed];
}

function exported(entity) {
  const values = attributesOf(entity).map(({ name, label, datasetId, value }, _, all) => {
    const isShared =
      Object.hasOwn(MEMBERS, label) || all.some((each) => each.label === label && each.name !== name);
    return [[isShared ? name : label, datasetId].filter(Boolean).join(" "), value];
  });
  return {
    id: entity.id,
    type: typesOf(entity).join(" "),
    modifiedAt: entity.modifiedAt,
    ...Object.fromEntries(values),
  };
}

export function Entities() {
  const { type, q, search, sort = "" } = place.use().query;
  const [types, advice] = [useTypes(), useAdvice()];
  const isMapNext = !q && !sort && attributeNames(types).includes("location");
  useReadAhead(isMapNext && "twins/map", { across: 1 });
  const sortedBy = sort.replace(/^-/, "");
  const named = [...advice.attributes, ...(Object.hasOwn(MEMBERS, sortedBy) ? [] : [sortedBy])];
  const orders = [
    ...Object.entries(MEMBERS),
    ...attributeNames(types, type).map((name) => [name, plainName(name)]),
  ];
  const filters = html`<${Filters} types=${types}>
    <${Select} label="Sort by" grows options=${orders} value=${sortedBy}
      onValue=${(name) => adjust({ sort: name, offset: null })} />
  <//>`;
  const empty =
    type || q || search
      ? html`<${NoMatches} />`
      : html`<${Empty} icon="twin" title="No twins yet">
          A twin is made by its first reading, through a <a
            href=${link("routes")}>route</a> with <code>target: twin</code>,
          or by a POST to <code>/ngsi-ld/v1/entities</code>.
        <//>`;
  return html`<${Mistakes} advice=${advice} />
    <${Listing} route="twins/entities" query=${{ type, q }} noun="twins" everyMs=${3000}
      columns=${(entities) => columnsOf(entities, named, Boolean(type))}
      rowKey=${(entity) => entity.id} filters=${filters} exported=${exported} empty=${empty}
      Waiting=${FirstRead} />`;
}
