// The parts that pages are laid out with.
import { asLeft, link } from "../lib/place.js";
import { html, useEffect, useState } from "../lib/preact.js";
import { may, rights } from "../lib/rights.js";
import { Icon } from "./icon.js";

/** `back` is `[href, label]`, and leads to that list as the user left it. */
export function PageHead({ title, about, back, children }) {
  useEffect(() => void (document.title = `${title} · Headrace`), [title]);
  return html`<header class="page-head">
    <div>
      ${back && html`<a class="back" href=${asLeft(back[0])}><${Icon} name="left" />${back[1]}</a>`}
      <h1>${title}</h1>
      ${about && html`<p>${about}</p>`}
    </div>
    ${children && html`<div class="row">${children}</div>`}
  </header>`;
}

/**
 * `tabs` is `{name: {label, View, area}}`, and the first that the user may read is the default.
 * A tab's `area` of the API is by default its name; null is open to all.
 */
export function Tabs({ page, tabs, current }) {
  rights.use();
  const all = Object.keys(tabs);
  // One that the address names stays, so that it can say which permission is missing.
  const isOffered = (name, { area = name }) => name === current || area === null || may("read", area);
  const offered = all.filter((name) => isOffered(name, tabs[name]));
  const shown = offered.includes(current) ? current : (offered[0] ?? all[0]);
  const tab = (name) => html`<a href=${asLeft(link(name === all[0] ? page : `${page}/${name}`))}
    aria-current=${name === shown ? "page" : null}>${tabs[name].label}</a>`;
  return html`<nav class="tabs" aria-label="Sections">${offered.map(tab)}</nav>
    <${tabs[shown].View} key=${shown} />`;
}

export function Card({ title, tools, padded, children }) {
  return html`<section class="card" aria-label=${title}>
    ${title && html`<header><h2>${title}</h2>${tools && html`<div class="row">${tools}</div>`}</header>`}
    ${padded ? html`<div class="padded stack">${children}</div>` : children}
  </section>`;
}

export function Badge({ tone = "", children }) {
  return html`<span class="badge ${tone}">${children}</span>`;
}

/** `facts` is `[[name, value]]`; those with no value are left out. */
export function Facts({ facts }) {
  const known = facts.filter(([, value]) => value != null && value !== "");
  return html`<dl class="facts">${known.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}

/** A row that opens. Its content is drawn only while it is open. */
export function Fold({ summary, startsOpen = false, children }) {
  const [open, setOpen] = useState(startsOpen);
  return html`<details class="fold" open=${open} onToggle=${(event) => setOpen(event.target.open)}>
    <summary><${Icon} name="right" /><span class="row">${summary}</span></summary>
    ${open && html`<div>${children}</div>`}
  </details>`;
}
