// JSON that keeps its digits, laid out to be read.
const LINE_WIDTH = 46;

/** An integer that a double would round is kept as its text, in browsers that can. */
export function parse(source) {
  if (!JSON.rawJSON || !/\d{16}/.test(source)) return JSON.parse(source);
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(source, (_, value, context) => (isRounded(value) ? JSON.rawJSON(context.source) : value));
}

export const isExactNumber = (value) => Boolean(JSON.isRawJSON?.(value));

/** Indented, except that what is short stays on one line. */
export function pretty(value, indent = "") {
  if (value === null || typeof value !== "object" || isExactNumber(value)) return JSON.stringify(value);
  const inner = `${indent}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const label = (key) => (Array.isArray(value) ? "" : `${JSON.stringify(key)}: `);
  const members = Object.entries(value).map(([key, each]) => label(key) + pretty(each, inner));
  const line = open + members.join(", ") + close;
  if (line.length + indent.length <= LINE_WIDTH && !line.includes("\n")) return line;
  return `${open}\n${inner}${members.join(`,\n${inner}`)}\n${indent}${close}`;
}
