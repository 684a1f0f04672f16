// The frame, and the page that the address names.
import { Toast } from "../components/actions.js";
import { Button } from "../components/controls.js";
import { lazy } from "../components/lazy.js";
import { Empty, Notice } from "../components/states.js";
import { loginNeeded } from "../lib/api.js";
import { dateTime } from "../lib/format.js";
import { silentSince, useHeartbeat } from "../lib/liveness.js";
import { adjust, link, place } from "../lib/place.js";
import { usePolled } from "../lib/polling.js";
import { html, useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef } from "../lib/preact.js";
import { may, rights } from "../lib/rights.js";
import { Login } from "./login.js";
import { Sidebar } from "./sidebar.js";

function pageIn(folder, label, icon, areas) {
  return { label, icon, areas, View: lazy(`pages/${folder}/page.js`, `${label}Page`) };
}

// A page is offered to a user who may read one of its areas of the API.
const PAGES = {
  overview: pageIn("overview", "Overview", "overview", ["overview"]),
  alarms: pageIn("alarms", "Alarms", "bell", ["alarms"]),
  broker: pageIn("broker", "Broker", "broker", ["topics", "queues", "exchanges", "connections", "sessions"]),
  routes: pageIn("routes", "Routes", "route", ["routes", "sources", "sinks", "bridges"]),
  twins: pageIn("twins", "Twins", "twin", ["twins"]),
  trends: pageIn("trends", "Trends", "trend", ["twins"]),
  trace: pageIn("trace", "Trace", "trace", ["traces"]),
  access: pageIn("access", "Access", "key", ["users", "audit", "namespaces"]),
};

export function Shell() {
  return loginNeeded.use() ? html`<${Login} />` : html`<${Frame} />`;
}

/** The user's namespaces. One who may not enter the default lands in the first of their own. */
function useNamespaces(chosen) {
  const { data, error } = usePolled("namespaces", { limit: 1000 }, 10_000);
  const items = data?.items ?? [];
  const landing = !chosen && !items.some((each) => each.default) && items[0]?.name;
  useLayoutEffect(() => void (landing && adjust({ namespace: landing })), [landing]);
  return { items, hasLanded: Boolean(data || error) && !landing };
}

/** Whether the server has said what the user may do in this namespace. */
function useRights(namespace) {
  const { data, error, stale } = usePolled("rights", { namespace }, 10_000);
  useMemo(() => rights.set(stale ? null : data), [JSON.stringify(data), stale]);
  return !stale && Boolean(data || error);
}

function Frame() {
  const { page: named, path, query } = place.use();
  const user = usePolled("whoami", {}, 30_000);
  const namespaces = useNamespaces(query.namespace);
  const isReady = useRights(query.namespace) && namespaces.hasLanded;
  const main = useRef();
  useHeartbeat();

  const offered = Object.entries(PAGES).filter(([, { areas }]) => areas.some((area) => may("read", area)));
  const page = named || (offered[0]?.[0] ?? "overview");

  // A link that was followed may be gone with its view; then the keyboard goes on from the new one.
  const view = JSON.stringify([query.namespace, named, query.id]);
  const isFirstView = useRef(true);
  useEffect(() => {
    if (!isFirstView.current && document.activeElement === document.body) main.current?.focus();
    isFirstView.current = false;
    scrollTo(0, 0);
  }, [view, path]);

  if (!user.data && !user.error) return html`<${Silence} />`;
  const View = Object.hasOwn(PAGES, page) ? PAGES[page].View : NoSuchPage;
  return html`<div class="shell">
    <${Button} kind="skip primary" onClick=${() => main.current.focus()}>Skip to the content<//>
    <${Sidebar} pages=${offered} current=${page} user=${user.data} namespaces=${namespaces.items} />
    <main ref=${main} class="stack" tabindex="-1">
      <${Silence} />
      ${isReady && html`<${Guarded} key=${view} View=${View} />`}
    </main>
    <${Toast} />
  </div>`;
}

function Silence() {
  const since = silentSince.use();
  if (since === null) return null;
  return html`<div class="silence">
    <${Notice} tone="bad">No answer from the server since ${dateTime(since)}. What follows may be out of date.<//>
  </div>`;
}

function Guarded({ View }) {
  const [error] = useErrorBoundary((caught) => console.error(caught));
  return error
    ? html`<${Notice} tone="bad">This page could not be drawn: ${String(error)}<//>`
    : html`<${View} />`;
}

function NoSuchPage() {
  const action = html`<${Button} href=${link("")}>Go to the first page<//>`;
  return html`<${Empty} icon="search" title="There is no such page" action=${action}>Check the address.<//>`;
}
