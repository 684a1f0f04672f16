// Where the user is: `#/page/tab?name=value`. All that a link should restore is kept here.
import { store } from "./store.js";

// The address at which each list was last seen, with its search, order and page.
const lastSeen = new Map();
const listOf = ({ path, query }) => JSON.stringify([path, query.namespace]);

/** `query` has the last value of each parameter; `all(name)` gives every value of a repeated one. */
function parse(hash) {
  const [path, search] = hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [page, tab] = path.split("/");
  const parameters = new URLSearchParams(search);
  return { path, page, tab, query: Object.fromEntries(parameters), all: (name) => parameters.getAll(name) };
}

function read() {
  const here = parse(location.hash);
  if (!here.query.id) lastSeen.set(listOf(here), location.hash);
  return here;
}

/** The link to a list, as the user left it. */
export function asLeft(href) {
  const wanted = parse(href);
  const isPlain = Object.keys(wanted.query).every((name) => name === "namespace");
  return (isPlain && lastSeen.get(listOf(wanted))) || href;
}

export const place = store(read());
addEventListener("hashchange", () => place.set(read()));

/** `?a=1&b=2`, without the values that are empty. An array repeats its parameter for each member. */
export function queryString(values) {
  const given = Object.entries(values)
    .filter(([, value]) => value != null && value !== "")
    .flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** A link that stays in the current namespace. */
export function link(path, query = {}) {
  return `#/${path}${queryString({ namespace: place.get().query.namespace, ...query })}`;
}

/** A link to this view, with some parameters changed. */
export function linkHere(changes) {
  const { path, query, all } = place.get();
  const kept = Object.fromEntries(Object.keys(query).map((name) => [name, all(name)]));
  return link(path, { ...kept, ...changes });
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
