// One series of the trend API: what it reads at a time, and the shapes that draw it.
const HOLD_PX_MIN = 3; // a shorter hold is drawn as part of the line
const RANGE_PX_MIN = 2;
const DOTTED_POINTS_MAX = 80;
const SPIKE_SHARE = 0.25; // of the chart's height
const SPIKES_MAX = 20;

export const within = (periods, time) => periods.find(({ start, end }) => start <= time && time < end);

/** Until when a point's value holds: the next point, a gap, or now. */
function heldUntil({ points, gaps }, at, now) {
  const { end, held } = points[at];
  if (held == null) return end;
  const next = points[at + 1]?.time ?? Math.max(now, end);
  return gaps.find(({ start }) => start >= end && start < next)?.start ?? next;
}

/** `{value, min, max, quality}`, where a `value` is missing if there is none at that time. */
export function readingAt(series, time, now) {
  const at = series.points.findLastIndex((point) => point.time <= time);
  const point = series.points[at];
  if (point && time <= point.end) return point;
  if (point && time <= heldUntil(series, at, now)) return { value: point.held, quality: point.quality };
  return { quality: within(series.bad, time)?.reason ?? "no data" };
}

/** The points that are in the range, or whose value holds into it. */
export const pointsInView = (series, from, now) =>
  series.points.filter(({ time }, at) => time >= from || heldUntil(series, at, now) > from);

/** SVG paths: the `line`, each bucket's `ranges` from least to greatest, and `dots` as `[x, y]`. */
export function shapesOf(series, { x, y, now, height, sloped }) {
  const { points } = series;
  const [line, ranges, dots] = [[], [], []];
  const isSparse = points.length <= DOTTED_POINTS_MAX;
  let isJoined = false;
  points.forEach((point, at) => {
    if (point.value == null) return void (isJoined = false);
    const [left, right, level, next] = [x(point.time), x(point.end), y(point.value), points[at + 1]];
    const until = heldUntil(series, at, now);
    const joinsNext = next?.value != null && until >= next.time;
    line.push(`${isJoined ? "L" : "M"}${left} ${level}H${right}`);
    if (x(until) - right >= HOLD_PX_MIN && !(sloped && joinsNext && series.kind === "number"))
      line.push(`V${y(point.held)}H${x(until)}`);
    if (point.max > point.min) {
      const spare = Math.max(RANGE_PX_MIN - (right - left), 0) / 2;
      ranges.push(`M${left - spare} ${y(point.max)}H${right + spare}V${y(point.min)}H${left - spare}Z`);
    }
    const isAlone = !isJoined && !joinsNext && x(until) - left < HOLD_PX_MIN;
    if (isAlone || (isSparse && point.time === point.end)) dots.push([left, level]);
    isJoined = joinsNext;
  });
  const spikes = series.kind === "number" ? spikesOf(points, x, y, height) : [];
  return { line: line.join(""), ranges: ranges.join(""), dots, spikes };
}

/** Extremes that stand far out from both neighbours, and would be a hairline. Noise has too many to mark. */
function spikesOf(points, x, y, height) {
  const valued = points.filter((point) => point.value != null);
  const spikes = [
    ["max", 1],
    ["min", -1],
  ].flatMap(([extreme, upwards]) => {
    const levels = valued.map((point) => y(point[extreme] ?? point.value));
    const standsOut = (at, beside) => upwards * (levels[beside] - levels[at]) > SPIKE_SHARE * height;
    const isNarrow = (at) => x(valued[at + 1].time) - x(valued[at].time) < 2 * HOLD_PX_MIN;
    return valued.flatMap(({ time, end }, at) =>
      standsOut(at, at - 1) && standsOut(at, at + 1) && isNarrow(at)
        ? [[x((time + end) / 2), levels[at]]]
        : [],
    );
  });
  return spikes.length > SPIKES_MAX ? [] : spikes;
}

/** An alarm that watches no one attribute concerns all of its twin's. */
export const concerns = ({ twin, attribute }, series) =>
  twin === series.entity && (attribute == null || attribute === series.attribute);

/** `{value, isUpper}` if the alarm last reported this signal beyond a limit. Only its message tells that from a rate. */
export function limitOn(series, { twin, message, limit }) {
  const side = message.startsWith(`${series.label} is `) && message.match(/, (above|below) [^ ]+$/);
  const applies = side && twin === series.entity && typeof limit === "number" && series.kind === "number";
  return applies ? { value: limit, isUpper: side[1] === "above" } : null;
}
