// Exports. A spreadsheet must never run what a device or a client wrote.
import { text } from "./format.js";
import { isExactNumber } from "./json.js";

function cell(value) {
  if (value == null) return "";
  if (typeof value === "number" || isExactNumber(value)) return JSON.stringify(value);
  const inert = text(value).replace(/^(?=\s*[=+\-@]|[\t\r\n])/, "'");
  return `"${inert.replaceAll('"', '""')}"`;
}

/** Save `rows`, which are objects, with one column for each key that any of them has. */
export function saveCsv(name, rows) {
  const keys = [...new Set(rows.flatMap(Object.keys))];
  const lines = [keys, ...rows.map((row) => keys.map((key) => row[key]))];
  const body = lines.map((line) => `${line.map(cell).join(",")}\r\n`);
  const anchor = document.createElement("a");
  // The byte order mark makes Excel read UTF-8.
  anchor.href = URL.createObjectURL(new Blob(["\ufeff", ...body], { type: "text/csv" }));
  anchor.download = `${name.replace(/[^\w.-]+/g, "-")}.csv`;
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}
