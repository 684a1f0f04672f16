// One chart: some series on one vertical axis, over the time axis that it shares with the others.
import { Badge } from "../../components/layout.js";
import { html, useId, useMemo } from "../../lib/preact.js";
import { useGestures } from "./gestures.js";
import { limitOn, readingAt, shapesOf, within } from "./series.js";

const TOP_PX = 6;
const AXIS_PX = 34;
const SNAP_PX = 6;
const BAND_PX_MIN = 3;
const LABEL_CHARACTER_PX = 6.5;
const OFF_SCREEN_PX = 1e5; // browsers draw far larger coordinates wrongly

const rounded = (px) => Math.round(10 * Math.min(Math.max(px, -OFF_SCREEN_PX), OFF_SCREEN_PX)) / 10;
const toneOf = ({ severity }) => (["critical", "major"].includes(severity) ? "bad" : "warn");

/** `pane` is `{title, series, alarms, scale, height}`, and `axis` is `{range, ticks, left, width, now}`. */
export function Chart({ pane, axis, sloped, cursor, selection, tools, ...handlers }) {
  const { range, left, width } = axis;
  const pxPerMs = width / (range[1] - range[0]);
  const x = (time) => rounded((time - range[0]) * pxPerMs);

  function shareAt({ clientX, currentTarget }) {
    return Math.min(Math.max((clientX - currentTarget.getBoundingClientRect().left - left) / width, 0), 1);
  }
  function snap(time) {
    const times = pane.series.flatMap(({ points }) =>
      points.map((each) => Math.min(Math.max(time, each.time), each.end)),
    );
    const nearest = times.reduce(
      (best, each) => (Math.abs(each - time) < Math.abs(best - time) ? each : best),
      Infinity,
    );
    return Math.abs(nearest - time) * pxPerMs <= SNAP_PX ? nearest : time;
  }
  const gestures = useGestures({ range, cursor, shareAt, snap, ...handlers });
  const plot = useMemo(
    () => html`<${Plot} pane=${pane} axis=${axis} x=${x} sloped=${sloped} />`,
    [pane, axis, sloped],
  );

  const time = cursor ?? Math.min(range[1], axis.now);
  const active = pane.alarms.filter((alarm) => within(alarm.active, time - (cursor == null)));
  const isInRange = cursor != null && cursor >= range[0] && cursor <= range[1];
  return html`<figure class="chart" aria-label="History of ${pane.title}">
    <figcaption>
      ${pane.series.map(
        (series, at) => html`<div class="row legend">
          <span class="dot" style=${{ background: series.colour }}></span>
          <h3 class="clipped">${series.label}</h3>
          ${series.datasetId && html`<code class="clipped muted">${series.datasetId}</code>`}
          ${pane.series.findIndex((each) => each.signal === series.signal) === at && tools?.(series)}
          <span class="last row reading">
            ${at === 0 && active.map((alarm) => html`<${Badge} tone=${toneOf(alarm)}>${alarm.name}<//>`)}
            <${Reading} series=${series} scale=${pane.scale} time=${time} now=${axis.now}
              isEnd=${cursor == null} />
          </span>
        </div>`,
      )}
    </figcaption>
    <svg class="plot" height=${TOP_PX + pane.height + AXIS_PX} tabindex="0" role="application"
      aria-label="Chart of ${pane.title}. The arrow keys move the cursor." ...${gestures}>
      <g transform="translate(${left} ${TOP_PX})">
        ${plot}
        ${
          selection &&
          html`<rect class="selection" x=${x(selection[0])} width=${x(selection[1]) - x(selection[0])}
            height=${pane.height} />`
        }
        ${isInRange && html`<path class="cursor" d="M${x(cursor)} 0V${pane.height}" />`}
      </g>
    </svg>
  </figure>`;
}

function Reading({ series, scale, time, now, isEnd }) {
  const reading = readingAt(series, time, now);
  // A bucket that is still open has its figure before any sample reaches the end of the range.
  const { value, min, max, quality } = isEnd && series.figure ? (series.points.at(-1) ?? reading) : reading;
  const note =
    series.bucket && `${series.figure || (series.kind === "text" ? "last" : "mean")} of ${series.bucket}`;
  return html`${note && html`<span class="muted small">${note}</span>`}
    ${max > min && series.kind === "number" && html`<span class="muted small">${scale.text(min)} to ${scale.text(max)}</span>`}
    ${quality && quality !== "GOOD" && html`<${Badge} tone=${quality === "no data" ? "" : "warn"}>${quality}<//>`}
    ${value != null && html`<strong class="clipped">${scale.text(value)}</strong>`}
    ${value != null && series.unit && html`<span class="muted">${series.unit}</span>`}`;
}

function Plot({ pane: { series, alarms, scale, height }, axis: { ticks, width, now }, x, sloped }) {
  const [clip, hatch] = [useId(), useId()];
  const { low, high } = scale;
  const level = (at) => rounded((height * (high / 2 - at / 2)) / (high / 2 - low / 2));
  const y = (value) => level(scale.position(value));

  function band({ start, end }, kind, label, attributes) {
    const [left, right] = [Math.max(x(start), 0), Math.min(x(end), width)];
    if (right < left) return null;
    const fits = right - left > label.length * LABEL_CHARACTER_PX + 8;
    return html`<g class=${kind}>
      <rect x=${left} width=${Math.max(right - left, BAND_PX_MIN)} height=${height} ...${attributes} />
      ${fits && html`<text x=${left + 4} y=${kind.startsWith("alarm") ? 12 : height - 5}>${label}</text>`}
    </g>`;
  }

  function limitLine(alarm) {
    const limit = series.map((each) => !each.isDerived && limitOn(each, alarm)).find(Boolean);
    if (!limit || limit.value < low || limit.value > high) return null;
    const at = level(limit.value);
    return html`<g class="limit ${toneOf(alarm)}">
      <rect y=${limit.isUpper ? 0 : at} width=${width} height=${limit.isUpper ? at : height - at} />
      <path d="M0 ${at}H${width}" />
      <text x="4" y=${at < 16 ? at + 12 : at - 4}>${alarm.name} ${scale.text(limit.value)}</text>
    </g>`;
  }

  function drawn(each) {
    const { line, ranges, dots, spikes } = shapesOf(each, { x, y, now, height, sloped });
    return html`<g class="series" style=${{ color: each.colour }}>
      <path class="ranges" d=${ranges} /><path class="line" d=${line} />
      ${dots.map(([cx, cy]) => html`<circle cx=${cx} cy=${cy} r="2" />`)}
      ${spikes.map(([cx, cy]) => html`<circle class="spike" cx=${cx} cy=${cy} r="3.5" />`)}
    </g>`;
  }

  const anchor = (time) => (x(time) > width - 24 ? "end" : "middle");
  return html`<defs>
      <clipPath id=${clip}><rect y=${-TOP_PX} width=${width + 3} height=${height + 2 * TOP_PX} /></clipPath>
      <pattern id=${hatch} width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
        <rect class="hatch" width="2" height="6" />
      </pattern>
    </defs>
    <g class="values">
      ${scale.ticks.map(
        ({ at, label }) => html`<path d="M0 ${level(at)}H${width}" /><text x="-8" y=${level(at) + 4}>${label}</text>`,
      )}
    </g>
    <g class="times">
      <path d="M0 ${height}H${width}" />
      ${ticks.map(
        ({ time, label, date }) => html`<path d="M${x(time)} ${height}v4" />
          <text x=${x(time)} y=${height + 16} text-anchor=${anchor(time)}>${label}</text>
          ${date && html`<text x=${x(time)} y=${height + 29} text-anchor=${anchor(time)}>${date}</text>`}`,
      )}
    </g>
    <g clip-path="url(#${clip})">
      ${series.length === 1 && series[0].gaps.map((gap) => band(gap, "gap", "no data"))}
      ${alarms.map((alarm) => alarm.active.map((period) => band(period, `alarm ${toneOf(alarm)}`, alarm.name)))}
      ${series.map(({ bad }) => bad.map((period) => band(period, "fault", period.reason, { fill: `url(#${hatch})` })))}
      ${alarms.map(limitLine)} ${series.map(drawn)}
    </g>`;
}
