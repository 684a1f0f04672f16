import { html } from "../lib/preact.js";

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

// Strokes on a grid of 24.
const SHAPES = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  broker: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  route: `${circle(5, 6, 2)}${circle(19, 18, 2)}M7 6h9a3 3 0 0 1 0 6H8a3 3 0 0 0 0 6h9`,
  twin: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  trace: `${circle(12, 12, 7)}${circle(12, 12, 1.5)}M12 2v4M12 18v4M2 12h4M18 12h4`,
  trend: "M4 4v16h17M8 15l4-5 3 3 5-7",
  key: `${circle(8, 15, 4.5)}M11.5 12L20 3.5M16 7.5l3 3`,
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  clock: `${circle(12, 12, 9)}M12 7v5l3 2`,
  wire: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  topic: "M10 4L8 20M16 4l-2 16M4 9h17M3 15h17",
  queue: "M4 6h16M4 12h16M4 18h10",
  sink: "M3 4h18v5H3zM5 9v11h14V9M10 13h4",
  bell: "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 21h4",
  globe: `${circle(12, 12, 9)}M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18`,
  pin: `M12 21c-5-5-7-8-7-11a7 7 0 0 1 14 0c0 3-2 6-7 11${circle(12, 10, 2.5)}`,
  braces: "M9 4C4 4 9 12 4 12c5 0 0 8 5 8M15 4c5 0 0 8 5 8-5 0 0 8-5 8",
  search: `${circle(11, 11, 6.5)}M16 16l4.5 4.5`,
  send: "M21 3L3 10l7 4 4 7zM21 3L10 14",
  play: "M7 4l13 8-13 8z",
  pause: "M8 5v14M16 5v14",
  stop: "M6 6h12v12H6z",
  flush: "M4 12h12M11 6l6 6-6 6M21 5v14",
  undo: "M9 4L4 9l5 5M4 9h10a5.5 5.5 0 0 1 0 11h-3",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  check: "M5 12.5l4.5 4.5L19 7",
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  frame: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  alert: `${circle(12, 12, 9)}M12 7.5v5M12 16.3h.01`,
  left: "M15 6l-6 6 6 6",
  right: "M9 6l6 6-6 6",
  up: "M6 15l6-6 6 6",
  down: "M6 9l6 6 6-6",
  sun: `${circle(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.5 1.5M17.5 17.5L19 19M5 19l1.5-1.5M17.5 6.5L19 5`,
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
};

export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${SHAPES[name]} /></svg>`;
}
