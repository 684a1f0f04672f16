// The map of twins, beside a list of those in view.
import { Empty, Failure } from "../../components/states.js";
import { count, plural } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";
import { localName } from "./entity.js";
import { Filters } from "./filters.js";
import { TwinMap, typeColour } from "./map.js";

const LISTED_MAX = 50;
const LEGEND_MAX = 12;

export function Locations() {
  const { type, q, search } = place.use().query;
  return html`<section class="card" aria-label="Map of twins">
    <div class="toolbar row"><${Filters} /></div>
    <${Matches} key=${JSON.stringify([type, q, search])} query=${{ type, q, search }} />
  </section>`;
}

function Matches({ query }) {
  const [bbox, setBbox] = useState(); // set once the map is up, if there are too many twins to hold them all
  const [inView, setInView] = useState([]);
  const { data, error } = usePolled("twins/locations", { ...query, bbox }, 15_000);
  if (!data)
    return error
      ? html`<${Failure} error=${error} />`
      : html`<div class="loading" aria-busy="true">Loading…</div>`;
  if (!data.items.length && !bbox) {
    return html`<${Empty} icon="pin" title="No twins to place" sample=${SAMPLE}>
      A twin that matches the search appears here once it has a location, with longitude first:
    <//>`;
  }
  function viewed(places, bounds) {
    setInView(places);
    if (bbox || data.more) setBbox(bounds);
  }
  return html`<${Failure} error=${error} />
    <div class="map-and-list">
      <${TwinMap} places=${data.items} onView=${viewed} />
      <${InView} places=${inView} more=${data.more} />
    </div>`;
}

function InView({ places, more }) {
  const types = [...new Set(places.map((each) => each.type))].sort().slice(0, LEGEND_MAX);
  const key = (type) => html`<span><${Dot} type=${type} />${localName(type)}</span>`;
  const item = ({ id, type }) => html`<li key=${id}>
    <a class="clipped" href=${link("twins", { id })}><${Dot} type=${type} />${id}</a>
  </li>`;
  const unlisted = places.length - LISTED_MAX;
  return html`<div class="map-list">
    <div class="toolbar stack tight">
      <h2>${more && "The first "}${plural(places.length, "twin")} in view</h2>
      ${more && html`<p class="warn small">There are more here. Zoom in or search to see them all.</p>`}
      <div class="row small muted">${types.map(key)}</div>
    </div>
    <ul aria-label="Twins in view">
      ${places.slice(0, LISTED_MAX).map(item)}
      ${unlisted > 0 && html`<li class="muted">and ${count(unlisted)} more</li>`}
    </ul>
  </div>`;
}

const SAMPLE = `"location": {
  "type": "GeoProperty",
  "value": {"type": "Point", "coordinates": [13.4, 52.5]}
}`;

function Dot({ type }) {
  return html`<span class="dot" style=${{ background: `var(--${typeColour(type)})` }}></span>`;
}
