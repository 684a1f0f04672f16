// A map with no tiles: a labelled grid and a scale give the bearings, and twins that crowd share a mark.
import { Button } from "../../components/controls.js";
import { short } from "../../lib/format.js";
import { go } from "../../lib/place.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../../lib/preact.js";
import { colour, theme } from "../../lib/theme.js";
import { position } from "./entity.js";
import { graticule, textElement } from "./graticule.js";
import { useLeaflet } from "./leaflet.js";

const COLOURS = 6;
const CELL_PX = 44; // the least; the server rounds it up
const CELLS_ACROSS_MAX = 64;
const LABELLED_MAX = 16;
const ZOOM_MAX = 22;
const FITTED = { padding: [56, 56], maxZoom: 17, animate: false };

const typesSeen = [];

/** A token of tokens.css. A type keeps its colour while the console is open. */
export function typeColour(type) {
  if (!typesSeen.includes(type)) typesSeen.push(type);
  return `series-${(typesSeen.indexOf(type) % COLOURS) + 1}`;
}

/** One twin's own places. */
export function PlacesMap({ id, type, geometries }) {
  const L = useLeaflet();
  const subject = JSON.stringify(geometries);
  const drawn = useMemo(() => {
    const all = L?.geoJSON(geometries).getBounds();
    const markOf = (geometry) =>
      geometry.type === "Point" ? { id, type, centre: geometry.coordinates } : { id, type, geometry };
    return {
      marks: geometries.map(markOf),
      bounds: all?.isValid() && all.toBBoxString().split(",").map(Number),
    };
  }, [L, subject]);
  return html`<${TwinMap} ...${drawn} subject=${subject} compact />`;
}

/**
 * `marks` and `bounds` are as the map API gives them. The view begins at `start`, or fits the bounds, as it
 * does again when `subject` changes. `onView({bbox, across}, at)` gets what to ask for, and a later `start`.
 */
export function TwinMap({ marks, bounds, start, subject, compact, onView }) {
  const L = useLeaflet();
  const frame = useRef();
  const [map, setMap] = useState();
  const [moves, setMoves] = useState(0);
  const [pointer, setPointer] = useState();
  const fit = () => (bounds ? map.fitBounds(corners(bounds), FITTED) : map.fitWorld());

  useLayoutEffect(() => {
    if (!L) return;
    const created = L.map(frame.current, {
      trackResize: false,
      zoomControl: false,
      attributionControl: false,
      zoomAnimation: false,
      fadeAnimation: false,
      zoomSnap: 0.25,
      minZoom: 0,
      maxBounds: corners([-200, -89, 200, 89]),
      maxZoom: ZOOM_MAX,
      scrollWheelZoom: !compact,
    });
    L.control.scale({ imperial: false, position: "bottomright" }).addTo(created);
    created.on("moveend", () => setMoves((total) => total + 1));
    created.on("mousemove", ({ latlng }) => setPointer(latlng.wrap()));
    created.on("mouseout", () => setPointer());
    // Leaflet follows only the window's size, and a card also changes when its neighbours load.
    const observer = new ResizeObserver(() => created.invalidateSize({ animate: false }));
    observer.observe(frame.current);
    setMap(created);
    return () => {
      observer.disconnect();
      created.remove();
    };
  }, [L]);

  useLayoutEffect(() => {
    const [north, east, zoom] = (start ?? "").split(",").map(Number);
    if (map && [north, east, zoom].every(Number.isFinite))
      map.setView([north, east], zoom, { animate: false });
    else if (map) fit();
  }, [map, subject]);

  useLayoutEffect(() => {
    if (!map) return;
    const [{ lat, lng }, view] = [map.getCenter(), map.getBounds()];
    const share = Math.min(360 / (view.getEast() - view.getWest()), 1); // of the map's width that is the world
    const across = Math.min(Math.ceil((share * map.getSize().x) / CELL_PX) || 1, CELLS_ACROSS_MAX);
    onView?.({ bbox: bbox(view), across }, [lat.toFixed(7), lng.toFixed(7), map.getZoom()].join());
  }, [map, moves]);

  useLayoutEffect(() => {
    if (!map) return;
    const labelled = marks.length <= LABELLED_MAX;
    const drawn = marks.map((mark) => (mark.id ? single(L, mark, labelled) : crowd(L, map, mark)));
    const layers = L.layerGroup([...graticule(L, map), ...drawn]).addTo(map);
    return () => layers.remove();
  }, [map, JSON.stringify(marks), moves, theme.use()]);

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

const corners = ([west, south, east, north]) => [
  [south, west],
  [north, east],
];

/** Within the world, and never empty, even when the map is dragged beyond it. */
function bbox(view) {
  const edges = (low, high, limit) => {
    const least = Math.min(Math.max(low, -limit), limit - 1e-6);
    return [least, Math.max(Math.min(high, limit), least + 1e-6)];
  };
  const [west, east] = edges(view.getWest(), view.getEast(), 180);
  // The projection ends short of the poles, and draws what lies beyond on its edge.
  const [south, north] = edges(
    view.getSouth() < -85 ? -90 : view.getSouth(),
    view.getNorth() > 85 ? 90 : view.getNorth(),
    90,
  );
  return [west, south, east, north].map((degrees) => degrees.toFixed(7)).join();
}

function single(L, { id, type, centre, geometry }, labelled) {
  const fillColor = colour(typeColour(type));
  const dot = (at) =>
    L.circleMarker(at, { radius: 7, weight: 2, color: colour("surface"), fillColor, fillOpacity: 1 });
  const style = { color: fillColor, weight: 2, fillOpacity: 0.12 };
  const layer = geometry
    ? L.geoJSON(geometry, { style, pointToLayer: (_, at) => dot(at) })
    : dot([centre[1], centre[0]]);
  const permanent = labelled && !geometry;
  // Leaflet reads a string as markup, so it is only ever given elements.
  const label = textElement(permanent ? id.split(/[:/]/).at(-1) : id);
  // A label that is not interactive lets a click through to whatever lies beneath it.
  const options = {
    permanent,
    interactive: permanent,
    sticky: Boolean(geometry),
    direction: "right",
    offset: [6, 0],
  };
  return layer.bindTooltip(label, options).on("click", () => go("twins", { id }));
}

function crowd(L, map, { count, type, centre, bounds }) {
  const size = Math.min(26 + 6 * Math.log10(count), 44);
  const label = textElement(short(count));
  label.style.setProperty("--ring", `var(--${type ? typeColour(type) : "muted"})`);
  const icon = L.divIcon({ className: "map-crowd", html: label, iconSize: [size, size] });
  return L.marker([centre[1], centre[0]], { icon, keyboard: false }).on("click", () =>
    map.fitBounds(corners(bounds), { ...FITTED, maxZoom: ZOOM_MAX }),
  );
}
