// Fetches a module together with all that it imports. This one imports nothing, so it runs first.
const IMPORTS = JSON.parse(document.getElementById("imports").textContent);
const requested = new Set();

/** `name` is a path from the console's folder. */
export const urlOf = (name) => new URL(`../${name}`, import.meta.url).href;

function preload(name) {
  if (requested.has(name) || !Object.hasOwn(IMPORTS, name)) return;
  requested.add(name);
  document.head.append(Object.assign(document.createElement("link"), { rel: "modulepreload", href: urlOf(name) }));
  IMPORTS[name].forEach(preload);
}

export function load(name) {
  preload(name);
  return import(urlOf(name));
}

preload("main.js");
preload(`pages/${/^#\/?(\w+)/.exec(location.hash)?.[1] ?? "overview"}/page.js`);
