// Calls to the management API, with the login and the namespace that the user chose.
import { parse } from "./json.js";
import { forgetKept } from "./kept.js";
import { place, queryString } from "./place.js";
import { store } from "./store.js";

const LOGIN_KEY = "headrace-login";
const SERVER_WIDE = new Set(["overview", "nodes", "namespaces", "whoami", "users", "roles", "audit", "config"]);

/** Whether the server has asked for a login that it has not been given. */
export const loginNeeded = store(false);

class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Use as a tag: path`queues/${name}` encodes each name. */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(segment));
}

// A browser takes `.` and `..` out of a path, however they are encoded.
const segment = (name) => (name === "." || name === ".." ? `=${name}` : encodeURIComponent(name));

export async function call(method, route, { query, body, signal, keepalive, authorization } = {}) {
  const namespace = SERVER_WIDE.has(route.split("/")[0]) ? undefined : place.get().query.namespace;
  const headers = { "X-Requested-With": "console" }; // or a 401 would open the browser's own prompt
  authorization ??= sessionStorage.getItem(LOGIN_KEY);
  if (authorization) headers.Authorization = authorization;
  if (body) headers["Content-Type"] = "application/json";
  const request = {
    method,
    headers,
    signal,
    keepalive,
    body: body && JSON.stringify(body),
    cache: "no-store",
  };
  const response = await fetch(`api/v1/${route}${queryString({ namespace, ...query })}`, request).catch(
    (error) => Promise.reject(signal?.aborted ? error : new ApiError(0, "The server cannot be reached.")),
  );
  if (response.ok) return response.status === 204 ? null : parse(await response.text());
  if (response.status === 401) logOut();
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

export const get = (route, query) => call("GET", route, { query });
export const post = (route, body) => call("POST", route, { body });
export const put = (route, body) => call("PUT", route, { body });
export const patch = (route, body) => call("PATCH", route, { body });
export const remove = (route) => call("DELETE", route);

/** With no user, the secret is a token. The login lasts until the tab is closed. */
export async function logIn(user, secret) {
  const pair = String.fromCharCode(...new TextEncoder().encode(`${user}:${secret}`));
  const authorization = user ? `Basic ${btoa(pair)}` : `Bearer ${encodeURI(secret.trim())}`;
  await call("GET", "whoami", { authorization });
  sessionStorage.setItem(LOGIN_KEY, authorization);
  loginNeeded.set(false);
}

export function logOut() {
  sessionStorage.removeItem(LOGIN_KEY);
  forgetKept();
  loginNeeded.set(true);
}
