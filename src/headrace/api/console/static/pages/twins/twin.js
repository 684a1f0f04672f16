// One twin: its attributes, relationships, place and history.
import { Button } from "../../components/controls.js";
import { Badge, Card, Facts, Fold, PageHead } from "../../components/layout.js";
import { Failure, Loaded, Notice } from "../../components/states.js";
import { Table } from "../../components/table.js";
import { Ago, Json } from "../../components/values.js";
import { path } from "../../lib/api.js";
import { dateTime, text } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { may } from "../../lib/rights.js";
import { AddAttribute, DeleteTwin, EditAttribute, useMayEdit } from "./editing.js";
import { Types } from "./entities.js";
import { attributesOf, shown, typesOf } from "./entity.js";
import { History } from "./history.js";
import { PlacesMap } from "./map.js";

const NAME = {
  label: "Name",
  kind: "name",
  sort: "label",
  cell: ({ name, label, datasetId }) =>
    html`<span title=${name}>${label}</span>${datasetId && html`<code class="clipped muted">${datasetId}</code>`}`,
};

const PROPERTY_COLUMNS = [
  NAME,
  {
    label: "Value",
    by: ({ value }) => (typeof value === "number" ? value : text(value)),
    kind: "name",
    cell: ({ value, unit, quality }) =>
      html`<strong title=${typeof value === "number" ? value : null}>${shown(value).slice(0, 500)}</strong>
        ${" "}<span class="muted">${unit}</span>${" "}
        ${quality && quality !== "GOOD" && html`<${Badge} tone="warn">${text(quality)}<//>`}`,
  },
  { label: "As of", kind: "number muted", sort: "time", cell: ({ time }) => html`<${Ago} time=${time} />` },
];

const RELATIONSHIP_COLUMNS = [
  NAME,
  {
    label: "Twin",
    kind: "name",
    by: ({ targets }) => targets[0],
    cell: ({ targets }) => targets.map((id) => html`<div><a href=${link("twins", { id })}>${id}</a></div>`),
  },
];

export function Twin({ id }) {
  const polled = usePolled(path`twins/entities/${id}`);
  const signals = usePolled("twins/signals", { entity: id, limit: 1000 }, 10_000);
  const entity = polled.data;
  const mayEdit = useMayEdit(entity);
  const history = signals.data?.total > 0 && html`<${History} id=${id} signals=${signals.data.items} />`;
  const isGone = polled.error?.status === 404;
  const about = entity && html`<${Types} entity=${entity} />`;
  return html`<${PageHead} title=${id} back=${[link("twins"), "Twins"]} about=${about}>
      ${may("read", "traces") && html`<${Button} icon="trace" href=${link("trace", { entity: id })}>Trace<//>`}
      ${mayEdit && html`<${DeleteTwin} id=${id} />`}
    <//>
    ${
      isGone && history
        ? html`<${Notice}>There is no such twin now. This is the history that is kept of it.<//>${history}`
        : html`<${Loaded} from=${polled}>
          ${() => html`<${Details} entity=${entity} mayEdit=${mayEdit}>${history}<${Failure} error=${signals.error} /><//>`}
        <//>`
    }`;
}

function Details({ entity, mayEdit, children }) {
  const attributes = attributesOf(entity);
  const properties = attributes.filter((each) => !each.targets);
  const relationships = attributes.filter((each) => each.targets);
  const located = attributes.filter((each) => each.kind === "GeoProperty");
  const edit = {
    label: "Actions",
    kind: "actions",
    cell: (attribute) => html`<${EditAttribute} id=${entity.id} attribute=${attribute} />`,
  };
  const table = (label, columns, rows) =>
    html`<${Table} label=${label} columns=${mayEdit ? [...columns, edit] : columns}
      rows=${rows} rowKey=${({ name, datasetId }) => `${name} ${datasetId}`} />`;
  const add =
    mayEdit &&
    html`<${AddAttribute} id=${entity.id} taken=${attributes.flatMap(({ name, label }) => [name, label])} />`;
  const facts = [
    ["Created", entity.createdAt && dateTime(entity.createdAt)],
    ["Changed", entity.modifiedAt && dateTime(entity.modifiedAt)],
    ["Scope", entity.scope && [entity.scope].flat().join(", ")],
  ];
  return html`<div class="with-aside">
    <div class="stack">${children}</div>
    <div class="stack">
      <${Card} title="Attributes" tools=${add}>
        ${
          properties.length
            ? table("Attributes", PROPERTY_COLUMNS, properties)
            : html`<p class="padded muted">This twin has no properties.</p>`
        }
      <//>
      ${
        relationships.length > 0 &&
        html`<${Card} title="Relationships">${table("Relationships", RELATIONSHIP_COLUMNS, relationships)}<//>`
      }
      ${
        located.length > 0 &&
        html`<${Card} title="Location">
          <${PlacesMap} id=${entity.id} type=${typesOf(entity)[0]}
            geometries=${located.map(({ value }) => value)} />
        <//>`
      }
      <${Card}>
        <div class="divided">
          <div class="padded"><${Facts} facts=${facts} /></div>
          <${Fold} summary=${html`<strong>As NGSI-LD</strong>`}><${Json} value=${entity} /><//>
        </div>
      <//>
    </div>
  </div>`;
}
