// A payload as it was sent. Parsing JSON would lose how its numbers are spelt, and members that repeat.
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const LINE_WIDTH = 46;
const INDENTED_DEPTH_MAX = 32;
const HEX_ROW_BYTES = 8;

export function bytesOf({ encoding, value, raw }) {
  if (encoding === "text") return new TextEncoder().encode(value);
  return Uint8Array.from(atob(raw ?? value), (character) => character.charCodeAt(0));
}

export const textOf = (payload) =>
  payload.encoding === "text" ? payload.value : new TextDecoder().decode(bytesOf(payload));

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

/** Rows of an offset, the bytes in hex, and those that are printable. */
export function hexDump(bytes) {
  const rows = [];
  for (let at = 0; at < bytes.length; at += HEX_ROW_BYTES) {
    const row = [...bytes.subarray(at, at + HEX_ROW_BYTES)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    rows.push(`${at.toString(16).padStart(5, "0")}  ${hex.padEnd(HEX_ROW_BYTES * 3)} ${letters}`);
  }
  return rows.join("\n");
}
