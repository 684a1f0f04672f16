import { html, useEffect } from "../lib/preact.js";
import { may, rights } from "../lib/rights.js";
import { Tabs } from "./layout.js";

/** The tabs that the user may read. A tab's `area` of the API is by default its name; null is open to all. */
export function PermittedTabs({ page, tabs, current }) {
  rights.use();
  useEffect(() => {
    // On a phone the row of tabs scrolls.
    document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  }, [current]);
  // One that the address names stays, so that it can say which permission is missing.
  const permitted = Object.entries(tabs).filter(
    ([name, { area = name }]) => name === current || area === null || may("read", area),
  );
  return html`<${Tabs} page=${page} tabs=${permitted.length ? Object.fromEntries(permitted) : tabs}
    current=${current} />`;
}
