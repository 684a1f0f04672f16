// The map of twins, beside a list of those in view. The server clusters them for each view.
import { Empty, Failure } from "../../components/states.js";
import { count, plural } from "../../lib/format.js";
import { adjust, link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html, useEffect, useState } from "../../lib/preact.js";
import { localName } from "./entity.js";
import { Filters, Mistakes, NoMatches, useAdvice, useTypes } from "./filters.js";
import { FirstRead } from "./first-read.js";
import { loadLeaflet } from "./leaflet.js";
import { TwinMap, typeColour } from "./map.js";

const LEGEND_MAX = 12;

export function Locations() {
  const { type, q, search } = place.use().query;
  useEffect(() => void loadLeaflet(), []); // while the server clusters
  return html`<${Mistakes} advice=${useAdvice()} />
    <section class="card" aria-label="Map of twins">
      <div class="toolbar row"><${Filters} types=${useTypes()} /></div>
      <${Matches} key=${JSON.stringify([type, q, search])} query=${{ type, q, search }} />
    </section>`;
}

function Matches({ query }) {
  const [view, setView] = useState(); // `{bbox, across}`, once the map is up
  const { data, error, stale } = usePolled("twins/map", { ...query, ...view }, 15_000);
  if (!data) return html`<${error ? Failure : FirstRead} error=${error} />`;
  if (!data.total) {
    if (Object.values(query).some(Boolean)) return html`<${NoMatches} located />`;
    return html`<${Empty} icon="pin" title="No twins to place" sample=${SAMPLE}>
      A twin appears here once it has a location, with longitude first:
    <//>`;
  }
  function viewed(seen, at) {
    setView(seen);
    adjust({ at });
  }
  return html`<${Failure} error=${error} />
    <div class="map-and-list" aria-busy=${stale || !view}>
      <${TwinMap} marks=${data.marks} bounds=${data.bounds} start=${place.get().query.at} onView=${viewed} />
      <${InView} ...${data} />
    </div>`;
}

function InView({ inView, total, types, listed }) {
  const key = (type) => html`<span><${Dot} type=${type} />${localName(type)}</span>`;
  const item = ({ id, type }) => html`<li key=${id}>
    <a class="clipped" href=${link("twins", { id })}><${Dot} type=${type} />${id}</a>
  </li>`;
  return html`<div class="map-list">
    <div class="toolbar stack tight">
      <h2>${plural(inView, "twin")} in view${inView < total && html`<span class="muted">, of ${count(total)}</span>`}</h2>
      <div class="row small muted">${Object.keys(types).sort().slice(0, LEGEND_MAX).map(key)}</div>
    </div>
    <ul aria-label="Twins in view">
      ${listed.map(item)}
      ${inView > listed.length && html`<li class="muted">and ${count(inView - listed.length)} more</li>`}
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
