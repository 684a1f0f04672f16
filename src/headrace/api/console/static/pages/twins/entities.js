// The list of twins.
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty } from "../../components/states.js";
import { Ago } from "../../components/values.js";
import { NOTHING } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { attributesOf, localName, shown, typesOf } from "./entity.js";
import { Filters } from "./filters.js";

const ATTRIBUTE_COLUMNS_MAX = 6;

const ID = { label: "Id", kind: "name", cell: ({ id }) => html`<a href=${link("twins", { id })}>${id}</a>` };
const CHANGED = {
  label: "Changed",
  kind: "number muted",
  cell: (entity) => html`<${Ago} time=${entity.modifiedAt} />`,
};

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

const MIXED_COLUMNS = [
  ID,
  { label: "Type", kind: "wide-only", cell: (entity) => html`<${Types} entity=${entity} />` },
  { label: "Attributes", kind: "fills wide-only", cell: summary },
  CHANGED,
];

/** Twins of one type are alike, so each attribute gets a column. */
function typeColumns(entities) {
  const all = byBrevity(entities.flatMap(attributesOf));
  const names = [...new Set(all.map(({ name }) => name))].slice(0, ATTRIBUTE_COLUMNS_MAX);
  const column = (name) => ({
    label: all.find((each) => each.name === name).label,
    kind: `wide-only ${all.some((each) => each.name === name && typeof each.value !== "number") ? "brief" : "number"}`,
    cell(entity) {
      const found = attributesOf(entity).find((each) => each.name === name);
      return found ? shown(found.value).slice(0, 200) : NOTHING;
    },
  });
  return [ID, ...names.map(column), CHANGED];
}

function exported(entity) {
  const values = attributesOf(entity).map(({ name, datasetId, value }) => [
    datasetId ? `${name} ${datasetId}` : name,
    value,
  ]);
  return {
    id: entity.id,
    type: typesOf(entity).join(" "),
    modifiedAt: entity.modifiedAt,
    ...Object.fromEntries(values),
  };
}

export function Entities() {
  const { type, q } = place.use().query;
  const empty =
    type || q
      ? html`<${Empty} icon="search" title="No twins match">Try another type, or a wider query.<//>`
      : html`<${Empty} icon="twin" title="No twins yet">
          A twin is made by its first reading, through a <a
            href=${link("routes")}>route</a> with <code>target: twin</code>,
          or by a POST to <code>/ngsi-ld/v1/entities</code>.
        <//>`;
  return html`<${Listing} route="twins/entities" query=${{ type, q }} noun="twins"
    columns=${type ? typeColumns : MIXED_COLUMNS}
    rowKey=${(entity) => entity.id} filters=${html`<${Filters} />`} exported=${exported} empty=${empty}
      everyMs=${3000} />`;
}
