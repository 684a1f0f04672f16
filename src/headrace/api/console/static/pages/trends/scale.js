// The vertical axis of a chart.
const MARGIN = 0.08;
const SPREAD_MIN = 1e-12; // of the values' size; below it, doubles give no distinct ticks
const STATES_MAX = 8;
const STATE_CHARACTERS_MAX = 14;
const OTHER = "(other)";

/** `{low, high, ticks: [{at, label}], position(value), text(value)}`. The ticks have all the digits they need. */
export function numberScale(values, count) {
  let [least, most] = values.length ? [Infinity, -Infinity] : [0, 1];
  for (const value of values) [least, most] = [Math.min(least, value), Math.max(most, value)];
  const size = Math.max(Math.abs(least), Math.abs(most));
  const isFlat = most - least <= size * SPREAD_MIN;
  const margin = isFlat ? size * MARGIN || 1 : most * MARGIN - least * MARGIN;
  const [low, high] = [
    Math.max(least - margin, -Number.MAX_VALUE),
    Math.min(most + margin, Number.MAX_VALUE),
  ];

  const rough = high / count - low / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((each) => each * power * 1.2 >= rough) ?? 10);
  const exponent = Math.floor(Math.log10(step) + 1e-9);
  const spelt = (value, more) => {
    if (size < 1e15 && exponent > -10) {
      const digits = { minimumFractionDigits: more ? 0 : Math.max(-exponent, 0) };
      return value.toLocaleString("en", { ...digits, maximumFractionDigits: Math.max(more - exponent, 0) });
    }
    const digits = Math.floor(Math.log10(size)) - exponent + more;
    return value.toExponential(Math.min(Math.max(digits, 0), 16));
  };
  const ticks = Array.from({ length: 2 * count }, (_, at) => (Math.ceil(low / step) + at) * step + 0)
    .filter((at) => at <= high)
    .map((at) => ({ at, label: spelt(at, 0) }));
  // A value that was written with few digits is shown as it was written.
  const text = (value) =>
    /^-?[\d.]{1,12}$/.test(value)
      ? value.toLocaleString("en", { maximumFractionDigits: 11 })
      : spelt(value, 3);
  return { low, high, ticks, position: (value) => value, text };
}

/** A bucket's mean is the share of its samples that were true. */
export function booleanScale() {
  const names = ["false", "true"];
  const ticks = names.map((label, at) => ({ at, label }));
  const text = (value) => names[value] ?? `${Math.round(100 * value)}% true`;
  return { low: -0.2, high: 1.2, ticks, position: (value) => value, text };
}

/** Each text has a level of its own. The rarest share one. */
export function stateScale(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  const common = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
  const states =
    common.length > STATES_MAX ? [OTHER, ...common.slice(0, STATES_MAX - 1).sort()] : common.sort();
  const cut = (state) =>
    state.length > STATE_CHARACTERS_MAX ? `${state.slice(0, STATE_CHARACTERS_MAX - 1)}…` : state;
  const ticks = states.map((state, at) => ({ at, label: cut(state) }));
  const position = (value) => Math.max(states.indexOf(value), 0);
  return { low: -0.4, high: Math.max(states.length, 1) - 0.6, ticks, position, text: String };
}
