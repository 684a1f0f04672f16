import { PageHead, Tabs } from "../../components/layout.js";
import { place } from "../../lib/place.js";
import { html } from "../../lib/preact.js";
import { Bindings } from "./bindings.js";
import { Connections, Sessions } from "./clients.js";
import { Consumers } from "./consumers.js";
import { Exchange, Exchanges } from "./exchanges.js";
import { Policies } from "./policies.js";
import { PublishButton } from "./publish.js";
import { Queue } from "./queue.js";
import { Queues, Streams } from "./queues.js";
import { Topics } from "./topics.js";

const TABS = {
  topics: { label: "Topics", View: Topics },
  queues: { label: "Queues", View: Queues },
  streams: { label: "Streams", View: Streams, area: "queues" },
  exchanges: { label: "Exchanges", View: Exchanges },
  bindings: { label: "Bindings", View: Bindings },
  policies: { label: "Policies", View: Policies },
  consumers: { label: "Consumers", View: Consumers },
  connections: { label: "Connections", View: Connections },
  sessions: { label: "Sessions", View: Sessions },
};

export function BrokerPage() {
  const { tab, query } = place.use();
  if (query.id) return html`<${tab === "exchanges" ? Exchange : Queue} name=${query.id} />`;
  return html`<${PageHead} title="Broker" about="What is published, where it waits, and who is connected.">
      <${PublishButton} kind="primary" topic=${query.topic} />
    <//>
    <${Tabs} page="broker" tabs=${TABS} current=${tab} />`;
}
