// The flow diagram. CSS places the boxes; the lines are then drawn between wherever they landed.
import { Icon } from "../../components/icon.js";
import { rate } from "../../lib/format.js";
import { usePolled } from "../../lib/polling.js";
import { html, useLayoutEffect, useRef, useState } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { useRates } from "../../lib/series.js";
import { flowGraph, routeTotals } from "./flow-graph.js";

export function Flow({ overview, routes }) {
  const sinks = usePolled(useMay("read", "sinks") ? "sinks" : null, { limit: 1000 }).data;
  const rates = useRates(routes, routeTotals);
  const { columns, lines } = flowGraph(overview, routes?.items, sinks?.items ?? [], rates);
  const frame = useRef();
  const places = usePlaces(frame, columns.flatMap(({ boxes }) => boxes.map((box) => box.id)).join("\n"));
  return html`<div class="flow" ref=${frame}>
    <svg class="flow-lines" aria-hidden="true">
      ${lines.map(
        (line) =>
          html`<${Line} key="${line.from} ${line.to}" from=${places.get(line.from)} to=${places.get(line.to)}
            perSecond=${line.rate} />`,
      )}
    </svg>
    ${columns.map(
      ({ title, boxes }) => html`<div class="flow-column" role="group" aria-label=${title}>
        <h3>${title}</h3>
        <div class="flow-boxes">${boxes.map((box) => html`<${Box} key=${box.id} ...${box} />`)}</div>
      </div>`,
    )}
  </div>`;
}

function Box({ id, icon, name, href, rate: perSecond, notes, tone = "" }) {
  return html`<a class="flow-box ${tone} ${perSecond > 0 ? "busy" : ""}" href=${href} data-box=${id}>
    <span class="flow-title">
      <${Icon} name=${icon} /><strong class="clipped">${name}</strong>
      ${perSecond !== undefined && html`<span class="flow-rate">${rate(perSecond)}</span>`}
    </span>
    ${notes.filter(Boolean).map((note) => html`<span class="flow-note clipped">${note}</span>`)}
  </a>`;
}

function usePlaces(frame, layout) {
  const [places, setPlaces] = useState(new Map());
  useLayoutEffect(() => {
    const boxes = [...frame.current.querySelectorAll("[data-box]")];
    const placeOf = (box) => ({
      x: box.offsetLeft,
      y: box.offsetTop,
      width: box.offsetWidth,
      height: box.offsetHeight,
    });
    const observer = new ResizeObserver(() =>
      setPlaces(new Map(boxes.map((box) => [box.dataset.box, placeOf(box)]))),
    );
    for (const element of [frame.current, ...boxes]) observer.observe(element);
    return () => observer.disconnect();
  }, [layout]);
  return places;
}

function Line({ from, to, perSecond }) {
  if (!from || !to) return null;
  const curve = across(from, to);
  if (!(perSecond > 0)) return html`<path class="bed" d=${curve} />`;
  const width = Math.min(4 + 2 * Math.log10(1 + perSecond), 14);
  return html`<path class="channel" d=${curve} stroke-width=${width} /><path class="current" d=${curve} />`;
}

function across(from, to) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + from.height / 2, to.x, to.y + to.height / 2];
  return `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
}
