import { PageHead, Tabs } from "../../components/layout.js";
import { lazy } from "../../components/lazy.js";
import { place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { NewTwin } from "./editing.js";
import { Entities } from "./entities.js";
import { Locations } from "./locations.js";
import { NewSubscription } from "./subscription-form.js";
import { Registrations, Subscriptions } from "./subscriptions.js";

const Twin = lazy("pages/twins/twin.js", "Twin");

const TABS = {
  list: { label: "Twins", View: Entities, area: "twins" },
  map: { label: "Map", View: Locations, area: "twins" },
  subscriptions: { label: "Subscriptions", View: Subscriptions, area: "twins" },
  registrations: { label: "Registrations", View: Registrations, area: "twins" },
};

export function TwinsPage() {
  const { tab, query } = place.use();
  if (query.id) return html`<${Twin} id=${query.id} />`;
  return html`<${PageHead} title="Twins" about="The present state of each thing, its history, and who is told of changes.">
      ${tab !== "registrations" && html`<${tab === "subscriptions" ? NewSubscription : NewTwin} />`}
    <//>
    <${Tabs} page="twins" tabs=${TABS} current=${tab} />`;
}
