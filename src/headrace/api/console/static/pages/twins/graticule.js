// Lines of latitude and longitude for the part of the world that a map shows.
import { colour } from "../../lib/theme.js";
import { latitude, longitude } from "./entity.js";

const SPACING_PX = 110;
const STEPS = [-6, -5, -4, -3, -2, -1, 0]
  .flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power))
  .concat(10, 15, 30, 45, 90);

export function textElement(text) {
  return Object.assign(document.createElement("span"), { textContent: text });
}

/** Round degrees between two bounds, as `[degrees, decimals]`. */
function ticks(least, most, pixels, limit) {
  const step = STEPS.find((each) => each >= ((most - least) * SPACING_PX) / pixels) ?? STEPS.at(-1);
  const [first, last] = [Math.ceil(Math.max(least, -limit) / step), Math.floor(Math.min(most, limit) / step)];
  const decimals = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  return Array.from({ length: Math.max(last - first + 1, 0) }, (_, at) => [(first + at) * step, decimals]);
}

export function graticule(L, map) {
  const view = map.getBounds();
  const [west, south, east, north] = [view.getWest(), view.getSouth(), view.getEast(), view.getNorth()];
  const line = (points) =>
    L.polyline(points, { color: colour("line-strong"), opacity: 0.6, weight: 1, interactive: false });
  function label(at, text) {
    const icon = L.divIcon({
      className: "map-degrees",
      html: textElement(text),
      iconSize: [90, 16],
      iconAnchor: [-4, -2],
    });
    return L.marker(at, { icon, interactive: false, keyboard: false });
  }
  const { x: width, y: height } = map.getSize();
  return [
    ...ticks(west, east, width, 180).flatMap(([at, decimals]) => [
      line([
        [south, at],
        [north, at],
      ]),
      label([north, at], longitude(at, decimals)),
    ]),
    ...ticks(south, north, height, 85).flatMap(([at, decimals]) => [
      line([
        [at, west],
        [at, east],
      ]),
      label([at, west], latitude(at, decimals)),
    ]),
  ];
}
