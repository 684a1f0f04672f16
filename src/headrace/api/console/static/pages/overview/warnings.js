// What is wrong, each with a link to its cause, in whichever namespace that is.
import { Notice } from "../../components/states.js";
import { plural } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { RefusedReload } from "../routes/refused-reload.js";

const NAMED_MAX = 5;
const LINK_PAGES = {
  bridge: "routes/bridges",
  sink: "routes/sinks",
  source: "routes/sources",
  subscription: "twins/subscriptions",
  federation: "twins/registrations",
  registration: "twins/registrations",
};

const are = (count, noun) => plural(count, `${noun} is`, `${noun}s are`);

function stalled({ kind, name, count }, attention) {
  const { namespace } = attention.find((each) => LINK_PAGES[each.kind] === LINK_PAGES[kind]) ?? {};
  const text = `${name ? `The ${kind} ${name} is` : are(count, `${kind} link`)} stalled.`;
  return { tone: "bad", text, href: LINK_PAGES[kind] && link(LINK_PAGES[kind], namespace && { namespace }) };
}

function attended({ kind, namespace, count }) {
  if (kind === "alarm") {
    const href = link("alarms", { namespace, show: "unacknowledged" });
    return { text: `${are(count, "alarm")} unacknowledged in ${namespace}.`, href, label: "See them" };
  }
  const href = link(LINK_PAGES[kind], { namespace, sort: "-failure" });
  return { text: `${are(count, kind)} failing in ${namespace}.`, href };
}

function deadLetters({ id, deadLettersWaiting: count }) {
  const text = `The route ${id} has ${plural(count, "dead letter")} waiting.`;
  return { text, href: link("routes", { id }), label: "See them" };
}

const faulty = ({ id }) => ({ tone: "bad", text: `The route ${id} does not run.`, href: link("routes", { id }) });

/** Nothing for a source that is well, or has not yet failed to connect. */
function troubled({ name, fault, connected, lastError, failingSignals }) {
  const href = link("routes/sources", { id: name });
  if (fault) return { tone: "bad", text: `The source ${name} does not run.`, href };
  if (!connected) return lastError && { tone: "bad", text: `The source ${name} is disconnected.`, href };
  return failingSignals > 0 && { text: `The source ${name} cannot read ${plural(failingSignals, "signal")}.`, href };
}

function firstFew(warnings, noun) {
  const rest = warnings.length - NAMED_MAX;
  return rest > 1 ? [...warnings.slice(0, NAMED_MAX), { text: `There are such warnings for ${rest} more ${noun}.` }] : warnings;
}

export function Warnings({ overview, routes }) {
  const { alarms, bridges, broker, needsAttention, sinks, stalledLinks } = overview;
  const here = place.use().query.namespace ?? "default";
  const sources = usePolled(useMay("read", "sources") ? "sources" : null, { limit: 1000 }, 5000).data?.items ?? [];
  const ofKind = (kind) => needsAttention.filter((each) => each.kind === kind);
  const elsewhere = ofKind("alarm").filter(({ namespace }) => namespace !== here);
  const warnings = [
    ...alarms.map((alarm) => ({ tone: "bad", text: `Publishers are held back: ${alarm}.` })),
    ...stalledLinks.map((each) => stalled(each, needsAttention)),
    ...[elsewhere, ofKind("subscription"), ofKind("registration")].flatMap((found) =>
      firstFew(found.map(attended), "namespaces"),
    ),
    sinks.failing > 0 && { text: `${are(sinks.failing, "sink")} failing.`, href: link("routes/sinks") },
    bridges.disconnected > 0 && {
      text: `${are(bridges.disconnected, "bridge")} disconnected.`,
      href: link("routes/bridges"),
    },
    ...firstFew(sources.map(troubled).filter(Boolean), "sources"),
    ...firstFew(routes.filter((route) => route.fault).map(faulty), "routes"),
    ...firstFew(routes.filter((route) => route.deadLettersWaiting > 0).map(deadLetters), "routes"),
  ];
  const notice = ({ tone = "warn", text, href, label = "See why" }) =>
    html`<${Notice} tone=${tone}>${text} ${href && html`<a href=${href}>${label}</a>`}<//>`;
  return html`<${RefusedReload} />${warnings.filter(Boolean).map(notice)}
    ${
      broker.published.total + overview.twins.writes.total === 0 &&
      html`<${Notice}>
      Nothing has been published since the server started. Connect a device, <a
        href=${link("broker/topics")}>publish a
      message</a>, or run <code>headrace demo</code> for a simulated plant.
    <//>`
    }`;
}
