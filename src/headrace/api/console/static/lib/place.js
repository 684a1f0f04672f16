// Where the user is: `#/page/tab?name=value`. All that a link should restore is kept here.
import { store } from "./store.js";

function read() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [page, tab] = path.split("/");
  return { path, page, tab, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const place = store(read());
addEventListener("hashchange", () => place.set(read()));

/** `?a=1&b=2`, without the values that are empty. */
export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** A link that stays in the current namespace. */
export function link(path, query = {}) {
  return `#/${path}${queryString({ namespace: place.get().query.namespace, ...query })}`;
}

/** A link to this view, with some parameters changed. */
export function linkHere(changes) {
  const { path, query } = place.get();
  return link(path, { ...query, ...changes });
}

export function go(path, query) {
  location.hash = link(path, query);
  place.set(read()); // now, so that the old view asks for nothing more
}

/** Change this view's parameters without adding a step for the Back button. */
export function adjust(changes) {
  history.replaceState(null, "", linkHere(changes));
  place.set(read());
}
