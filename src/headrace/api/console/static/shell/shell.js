// The frame, and the page that the address names.
import { Toast } from "../components/actions.js";
import { Button } from "../components/controls.js";
import { Empty, Notice } from "../components/states.js";
import { loginNeeded } from "../lib/api.js";
import { link, place } from "../lib/place.js";
import { usePolled } from "../lib/polling.js";
import { html, useEffect, useErrorBoundary, useMemo, useRef } from "../lib/preact.js";
import { rights } from "../lib/rights.js";
import { AccessPage } from "../pages/access/page.js";
import { AlarmsPage } from "../pages/alarms/page.js";
import { BrokerPage } from "../pages/broker/page.js";
import { OverviewPage } from "../pages/overview/page.js";
import { RoutesPage } from "../pages/routes/page.js";
import { TracePage } from "../pages/trace/page.js";
import { TrendsPage } from "../pages/trends/page.js";
import { TwinsPage } from "../pages/twins/page.js";
import { Login } from "./login.js";
import { Sidebar } from "./sidebar.js";

const PAGES = {
  overview: { label: "Overview", icon: "overview", View: OverviewPage },
  alarms: { label: "Alarms", icon: "bell", View: AlarmsPage },
  broker: { label: "Broker", icon: "broker", View: BrokerPage },
  routes: { label: "Routes", icon: "route", View: RoutesPage },
  twins: { label: "Twins", icon: "twin", View: TwinsPage },
  trends: { label: "Trends", icon: "trend", View: TrendsPage },
  trace: { label: "Trace", icon: "trace", View: TracePage },
  access: { label: "Access", icon: "key", View: AccessPage },
};

export function Shell() {
  return loginNeeded.use() ? html`<${Login} />` : html`<${Frame} />`;
}

function Frame() {
  const { page: named, path, query } = place.use();
  const page = named || "overview";
  const user = usePolled("whoami", {}, 30_000);
  const allowed = usePolled("rights", { namespace: query.namespace }, 10_000);
  const main = useRef();
  useMemo(() => rights.set(allowed.stale ? null : allowed.data), [JSON.stringify(allowed.data), allowed.stale]);
  const knowsRights = !allowed.stale && (allowed.data || allowed.error);

  // A link that was followed may be gone with its view; then the keyboard goes on from the new one.
  const view = JSON.stringify([query.namespace, page, query.id]);
  const isFirstView = useRef(true);
  useEffect(() => {
    if (!isFirstView.current && document.activeElement === document.body) main.current?.focus();
    isFirstView.current = false;
    scrollTo(0, 0);
  }, [view, path]);

  if (!user.data && !user.error) return null;
  return html`<div class="shell">
    <${Button} kind="skip primary" onClick=${() => main.current.focus()}>Skip to the content<//>
    <${Sidebar} pages=${PAGES} current=${page} user=${user.data} />
    <main ref=${main} class="stack" tabindex="-1">
      ${knowsRights && html`<${Guarded} key=${view} View=${Object.hasOwn(PAGES, page) ? PAGES[page].View : NoSuchPage} />`}
    </main>
    <${Toast} />
  </div>`;
}

function Guarded({ View }) {
  const [error] = useErrorBoundary((caught) => console.error(caught));
  return error
    ? html`<${Notice} tone="bad">This page could not be drawn: ${String(error)}<//>`
    : html`<${View} />`;
}

function NoSuchPage() {
  const action = html`<${Button} href=${link("overview")}>Go to the overview<//>`;
  return html`<${Empty} icon="search" title="There is no such page" action=${action}>Check the address.<//>`;
}
