// A payload as it was sent, byte for byte.
const HEX_ROW_BYTES = 8;

/** The ways in which a user can type one. */
export const ENCODINGS = [
  ["text", "Text or JSON"],
  ["base64", "Base64"],
];

export function bytesOf({ encoding, value, raw }) {
  if (encoding === "text") return new TextEncoder().encode(value);
  return Uint8Array.from(atob(raw ?? value), (character) => character.charCodeAt(0));
}

export const textOf = (payload) =>
  payload.encoding === "text" ? payload.value : new TextDecoder().decode(bytesOf(payload));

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
