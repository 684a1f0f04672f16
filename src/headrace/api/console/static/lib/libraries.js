// Leaflet is fetched only by the pages that draw with it.
import { useEffect, useState } from "./preact.js";

const FILES = { L: "leaflet/leaflet.js" };
const loading = new Map();

function load(name) {
  if (!loading.has(name)) {
    const script = document.createElement("script");
    script.src = new URL(`../vendor/${FILES[name]}`, import.meta.url);
    loading.set(name, new Promise((resolve) => script.addEventListener("load", resolve)));
    script.addEventListener("error", () => loading.delete(name));
    document.head.append(script);
  }
  return loading.get(name);
}

/** The library's global, or undefined until it has loaded. */
export function useLibrary(name) {
  const [, redraw] = useState();
  useEffect(() => void load(name).then(redraw), [name]);
  return window[name];
}
