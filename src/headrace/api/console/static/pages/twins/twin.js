// One twin: its attributes, relationships, place and history.
import { Button } from "../../components/controls.js";
import { Badge, Card, Facts, Fold, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/states.js";
import { Table } from "../../components/table.js";
import { Ago, Json } from "../../components/values.js";
import { path } from "../../lib/api.js";
import { dateTime, text } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useMemo } from "../../lib/preact.js";
import { Types } from "./entities.js";
import { attributesOf, shown, typesOf } from "./entity.js";
import { History } from "./history.js";
import { TwinMap } from "./map.js";

const NAME = {
  label: "Name",
  kind: "name",
  cell: ({ name, label, datasetId }) =>
    html`<span title=${name}>${label}</span>${
      datasetId && html`<code class="clipped muted">${datasetId}</code>`
    }`,
};

const PROPERTY_COLUMNS = [
  NAME,
  {
    label: "Value",
    kind: "name",
    cell: ({
      value,
      unit,
      quality,
    }) => html`<strong title=${typeof value === "number" ? value : null}>${shown(value).slice(0, 500)}</strong>
      ${" "}<span class="muted">${unit}</span> ${
        quality && quality !== "GOOD" && html`<${Badge} tone="warn">${text(quality)}<//>`
      }`,
  },
  { label: "As of", kind: "number muted", cell: ({ time }) => html`<${Ago} time=${time} />` },
];

const RELATIONSHIP_COLUMNS = [
  NAME,
  {
    label: "Twin",
    kind: "name",
    cell: ({ targets }) => targets.map((id) => html`<div><a href=${link("twins", { id })}>${id}</a></div>`),
  },
];

export function Twin({ id }) {
  const polled = usePolled(path`twins/entities/${id}`);
  const entity = polled.data;
  return html`<${PageHead} title=${id} back=${[link("twins"), "Twins"]} about=${
    entity && html`<${Types} entity=${entity} />`
  }>
      <${Button} icon="trace" href=${link("trace", { entity: id })}>Trace<//>
    <//>
    <${Loaded} from=${polled}>${() => html`<${Details} entity=${entity} />`}<//>`;
}

function Details({ entity }) {
  const attributes = attributesOf(entity);
  const properties = attributes.filter((each) => !each.targets);
  const relationships = attributes.filter((each) => each.targets);
  const located = attributes.filter((each) => each.kind === "GeoProperty");
  const places = useMemo(
    () => located.map(({ value }) => ({ id: entity.id, type: typesOf(entity)[0], geometry: value })),
    [JSON.stringify(located.map(({ value }) => value))],
  );
  const facts = [
    ["Created", entity.createdAt && dateTime(entity.createdAt)],
    ["Changed", entity.modifiedAt && dateTime(entity.modifiedAt)],
    ["Scope", entity.scope && [entity.scope].flat().join(", ")],
  ];
  return html`<div class="with-aside">
    ${properties.length > 0 && html`<${History} id=${entity.id} properties=${properties} />`}
    <div class="stack">
      <${Card} title="Attributes">
        ${
          properties.length
            ? html`<${Table} label="Attributes" columns=${PROPERTY_COLUMNS} rows=${properties} />`
            : html`<p class="padded muted">This twin has no properties.</p>`
        }
      <//>
      ${
        relationships.length > 0 &&
        html`<${Card} title="Relationships">
          <${Table} label="Relationships" columns=${RELATIONSHIP_COLUMNS} rows=${relationships} /><//>`
      }
      ${
        places.length > 0 &&
        html`<${Card} title="Location"><${TwinMap} places=${places} subject=${places} compact /><//>`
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
