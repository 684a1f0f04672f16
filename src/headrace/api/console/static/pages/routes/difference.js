// Two texts, line by line, with what went and what came.
import { html } from "../../lib/preact.js";

const CELLS_MAX = 4_000_000; // beyond this, what lies between the first and the last change counts as changed

/** `[[sign, line]]`, by the longest common subsequence. */
function compare(before, after) {
  let [start, end] = [0, 0];
  const shorter = Math.min(before.length, after.length);
  while (start < shorter && before[start] === after[start]) start++;
  while (end < shorter - start && before.at(-1 - end) === after.at(-1 - end)) end++;
  const [old, now] = [before, after].map((lines) => lines.slice(start, lines.length - end));
  const fits = old.length * now.length <= CELLS_MAX;
  const common = fits ? Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1)) : [];
  for (let i = fits ? old.length - 1 : -1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      common[i][j] = old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const rows = before.slice(0, start).map((line) => [" ", line]);
  for (let [i, j] = [0, 0]; i < old.length || j < now.length; ) {
    const went = j === now.length || (i < old.length && (!fits || common[i + 1][j] >= common[i][j + 1]));
    if (fits && old[i] === now[j]) rows.push([" ", old[i++], j++]);
    else rows.push(went ? ["-", old[i++]] : ["+", now[j++]]);
  }
  return [...rows, ...before.slice(before.length - end).map((line) => [" ", line])];
}

export function Difference({ before, after }) {
  const [old, now] = [before, after].map((text) => (text ? text.trimEnd().split("\n") : []));
  const tags = { "-": "del", "+": "ins", " ": "span" };
  return html`<pre class="code difference" tabindex="0">
    ${compare(old, now).map(([sign, line]) => html`<${tags[sign]}>${sign} ${line}${"\n"}<//>`)}</pre>`;
}
