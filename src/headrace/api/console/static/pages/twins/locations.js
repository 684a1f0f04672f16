// The map of twins, beside a list of those in view.
import { Empty, Failure } from "../../components/states.js";
import { count, plural } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useState } from "../../lib/preact.js";
import { localName, typesOf } from "./entity.js";
import { Filters } from "./filters.js";
import { TwinMap, typeColour } from "./map.js";

const LISTED_MAX = 50;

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
  const types = [...new Set(inView.map((each) => typesOf(each)[0]))].sort();
  return html`<${Failure} error=${error} />
    <div class="map-and-list">
      <${TwinMap} places=${data.items} onView=${viewed} />
      <div class="map-list">
        <div class="toolbar stack tight">
          <h3>${data.more ? `The first ${plural(inView.length, "twin")} in view` : `${plural(inView.length, "twin")} in view`}</h3>
          ${data.more && html`<p class="warn small">There are more here. Zoom in or search to see them all.</p>`}
          <div class="row small muted">${types
            .slice(0, 12)
            .map((type) => html`<span><${Dot} type=${type} />${localName(type)}</span>`)}</div>
        </div>
        <ul aria-label="Twins in view">
          ${inView.slice(0, LISTED_MAX).map(
            (each) =>
              html`<li key=${each.id}><a class="clipped" href=${link("twins", { id: each.id })}>
                  <${Dot} type=${typesOf(each)[0]} />${each.id}</a></li>`,
          )}
          ${
            inView.length > LISTED_MAX &&
            html`<li class="muted">and ${count(inView.length - LISTED_MAX)} more</li>`
          }
        </ul>
      </div>
    </div>`;
}

const SAMPLE = `"location": {
  "type": "GeoProperty",
  "value": {"type": "Point", "coordinates": [13.4, 52.5]}
}`;

function Dot({ type }) {
  return html`<span class="dot" style=${{ background: `var(--${typeColour(type)})` }}></span>`;
}
