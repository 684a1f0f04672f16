// JSON that keeps its digits, laid out to be read.
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const LINE_WIDTH = 46;
const INDENTED_DEPTH_MAX = 32;

/** An integer that a double would round is kept as its text, in browsers that can. */
export function parse(source) {
  if (!JSON.rawJSON || !/\d{16}/.test(source)) return JSON.parse(source);
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(source, (_, value, context) => (isRounded(value) ? JSON.rawJSON(context.source) : value));
}

export const isExactNumber = (value) => Boolean(JSON.isRawJSON?.(value));

/** JSON text with only its white space changed: indented, except that what is short stays on one line. */
export function laidOut(source) {
  const open = [{ members: [""] }];
  for (const token of source.match(JSON_TOKEN) ?? []) {
    if ("{[".includes(token)) open.push({ bracket: token, members: [""] });
    else if (token === ",") open.at(-1).members.push("");
    else {
      const piece = "}]".includes(token) ? closed(open.pop(), token, open.length - 1) : token;
      const { members } = open.at(-1);
      members[members.length - 1] += token === ":" ? ": " : piece;
    }
  }
  return open[0].members[0];
}

function closed({ bracket, members }, end, depth) {
  const line = bracket + members.join(", ") + end;
  const fits = line.length + 2 * depth <= LINE_WIDTH && !line.includes("\n");
  if (fits || line.length === 2 || depth >= INDENTED_DEPTH_MAX) return line;
  const indent = "  ".repeat(depth);
  return `${bracket}\n${indent}  ${members.join(`,\n${indent}  `)}\n${indent}${end}`;
}

export function laidOutIfJson(source) {
  try {
    JSON.parse(source);
  } catch {
    return source;
  }
  return laidOut(source);
}

export const pretty = (value) => laidOut(JSON.stringify(value) ?? "");
