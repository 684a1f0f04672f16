// A map with no tiles: a labelled grid and a scale give the bearings, and twins that crowd are counted.
import { Button } from "../../components/controls.js";
import { short } from "../../lib/format.js";
import { useLibrary } from "../../lib/libraries.js";
import { go } from "../../lib/place.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../../lib/preact.js";
import { colour, theme } from "../../lib/theme.js";
import { position } from "./entity.js";
import { graticule, textElement } from "./graticule.js";

const COLOURS = 6;
const CELL_PX = 56;
const LABELLED_MAX = 16;
const ZOOM_MAX = 22;
const FITTED = { padding: [56, 56], maxZoom: 17, animate: false };

const typesSeen = [];

/** A token of tokens.css. A type keeps its colour while the console is open. */
export function typeColour(type) {
  if (!typesSeen.includes(type)) typesSeen.push(type);
  return `series-${(typesSeen.indexOf(type) % COLOURS) + 1}`;
}

/** `places` is `[{id, type, geometry}]`. The view fits them at first, and when `subject` changes. */
export function TwinMap({ places, subject, compact, onView }) {
  const L = useLibrary("L");
  const frame = useRef();
  const [map, setMap] = useState();
  const [moves, setMoves] = useState(0);
  const [pointer, setPointer] = useState();
  const located = useMemo(
    () => (L ? places.map((each) => withBounds(L, each)).filter(({ bounds }) => bounds.isValid()) : []),
    [L, places],
  );
  const fit = () => (located.length ? map.fitBounds(boundsOf(L, located), FITTED) : map.fitWorld());

  useLayoutEffect(() => {
    if (!L) return;
    const created = L.map(frame.current, {
      zoomControl: false,
      attributionControl: false,
      zoomAnimation: false,
      fadeAnimation: false,
      zoomSnap: 0.25,
      minZoom: 1,
      maxZoom: ZOOM_MAX,
      scrollWheelZoom: !compact,
    });
    L.control.scale({ imperial: false, position: "bottomright" }).addTo(created);
    created.on("moveend", () => setMoves((total) => total + 1));
    created.on("mousemove", ({ latlng }) => setPointer(latlng.wrap()));
    created.on("mouseout", () => setPointer());
    setMap(created);
    return () => created.remove();
  }, [L]);

  useLayoutEffect(() => void (map && fit()), [map, subject]);

  useLayoutEffect(() => {
    if (!map) return;
    const view = map.getBounds();
    const inView = located.filter(({ bounds }) => view.intersects(bounds));
    const layers = L.layerGroup([...graticule(L, map), ...marks(L, map, inView)]).addTo(map);
    onView?.(inView, bbox(view));
    return () => layers.remove();
  }, [map, located, moves, theme.use()]);

  return html`<div class="map ${compact ? "compact" : ""}">
    <div ref=${frame} role="application" aria-label="Map. The arrow keys move it; plus and minus zoom."></div>
    <div class="map-tools">
      <${Button} icon="plus" label="Zoom the map in" onClick=${() => map?.zoomIn()} />
      <${Button} icon="minus" label="Zoom the map out" onClick=${() => map?.zoomOut()} />
      <${Button} icon="frame" label="Fit the twins" onClick=${() => map && fit()} />
    </div>
    ${pointer && html`<span class="badge map-pointer">${position(pointer.lat, pointer.lng)}</span>`}
  </div>`;
}

function withBounds(L, place) {
  const { type, coordinates } = place.geometry;
  const point = type === "Point" && L.latLng(coordinates[1], coordinates[0]);
  return { ...place, bounds: point ? L.latLngBounds(point, point) : L.geoJSON(place.geometry).getBounds() };
}

function boundsOf(L, places) {
  return places.reduce((all, { bounds }) => all.extend(bounds), L.latLngBounds([]));
}

function bbox(view) {
  const within = (degrees, limit) => Math.max(-limit, Math.min(limit, degrees)).toFixed(7);
  return [
    within(view.getWest(), 180),
    within(view.getSouth(), 90),
    within(view.getEast(), 180),
    within(view.getNorth(), 90),
  ].join();
}

/** Shapes that are large enough to see are drawn as they are. All else shares a mark with its neighbours. */
function marks(L, map, places) {
  const [shapes, cells] = [[], new Map()];
  for (const place of places) {
    const [corner, opposite] = [place.bounds.getSouthWest(), place.bounds.getNorthEast()].map((each) =>
      map.project(each),
    );
    if (corner.distanceTo(opposite) > CELL_PX / 2) {
      shapes.push(place);
    } else {
      const cell = corner.divideBy(CELL_PX).floor().toString();
      cells
        .set(cell, cells.get(cell) ?? [])
        .get(cell)
        .push(place);
    }
  }
  const labelled = cells.size <= LABELLED_MAX;
  return [
    ...shapes.map((place) => single(L, place, true, false)),
    ...[...cells.values()].map((group) =>
      group.length === 1 ? single(L, group[0], false, labelled) : crowd(L, map, group),
    ),
  ];
}

function single(L, place, asShape, labelled) {
  const fillColor = colour(typeColour(place.type));
  const dot = (at) =>
    L.circleMarker(at, { radius: 7, weight: 2, color: colour("surface"), fillColor, fillOpacity: 1 });
  const style = { color: fillColor, weight: 2, fillOpacity: 0.12 };
  const layer = asShape
    ? L.geoJSON(place.geometry, { style, pointToLayer: (_, at) => dot(at) })
    : dot(place.bounds.getCenter());
  // Leaflet reads a string as markup, so it is only ever given elements.
  const label = textElement(labelled ? place.id.split(/[:/]/).at(-1) : place.id);
  layer.bindTooltip(label, { permanent: labelled, sticky: asShape, direction: "right", offset: [6, 0] });
  return layer.on("click", () => go("twins", { id: place.id }));
}

function crowd(L, map, group) {
  const bounds = boundsOf(L, group);
  const size = Math.min(26 + 6 * Math.log10(group.length), 44);
  const [type, ...otherTypes] = new Set(group.map((place) => place.type));
  const label = textElement(short(group.length));
  label.style.setProperty("--ring", `var(--${otherTypes.length ? "muted" : typeColour(type)})`);
  const icon = L.divIcon({ className: "map-crowd", html: label, iconSize: [size, size] });
  return L.marker(bounds.getCenter(), { icon, keyboard: false }).on("click", () =>
    map.fitBounds(bounds, { ...FITTED, maxZoom: ZOOM_MAX }),
  );
}
