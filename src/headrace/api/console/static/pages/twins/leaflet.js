// Leaflet is fetched only when a map is drawn.
import { urlOf } from "../../lib/modules.js";
import { useEffect, useState } from "../../lib/preact.js";

let loading;

export function loadLeaflet() {
  loading ??= new Promise((resolve) => {
    const src = urlOf("vendor/leaflet/leaflet.js");
    const retryLater = () => (loading = undefined);
    document.head.append(Object.assign(document.createElement("script"), { src, onload: resolve, onerror: retryLater }));
  });
  return loading;
}

/** Leaflet's global, or undefined until it has loaded. */
export function useLeaflet() {
  const [, redraw] = useState();
  useEffect(() => void loadLeaflet().then(redraw), []);
  return window.L;
}
