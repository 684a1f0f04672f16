// Turns the server's counters into the boxes and lines of the flow diagram.
import { plural, short, sum, sumOfRates } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { drops, outputs } from "../routes/counts.js";

const WIRES = ["mqtt", "amqp", "stomp", "http"];
const BOXES_MAX = 6; // in a column; the last box then stands for all the rest

export function routeTotals({ items }) {
  return Object.fromEntries(
    items.flatMap((route) => [
      [`in:${route.id}`, route.in],
      [`out:${route.id}`, outputs(route)],
    ]),
  );
}

/** `known` are the routes, or undefined until the server has listed them. */
export function flowGraph(overview, known, sinks, rates) {
  const unordered = known ?? [];
  const hasNoRoutes = known?.length === 0;
  const targets = [
    ...new Set([
      "twin",
      ...unordered.map((route) => route.target),
      ...sinks.map((sink) => `stream:${sink.name}`),
    ]),
  ];
  const routes = targets.flatMap((target) => unordered.filter((route) => route.target === target)); // so no lines cross
  const wires = WIRES.flatMap((name) => overview.wires.filter((wire) => wire.name === name)).map(wireBox);
  const middle = capped(
    routes.map((route) => routeBox(route, rates)),
    "routes",
    link("routes"),
  );
  const into = (target) =>
    sumOfRates(routes.filter((route) => route.target === target).map((route) => rates[`out:${route.id}`]));
  const ends = capped(
    targets.map((id) => targetBox(id, overview, sinks, into(id))),
    "targets",
    link("routes/sinks"),
  );

  const lines = new Map();
  function join(from, to, rate) {
    const key = JSON.stringify([from, to]);
    lines.set(key, { from, to, rate: sum([lines.get(key)?.rate, rate]) });
  }
  // NGSI-LD requests go past the broker.
  const direct = (wire) => (wire.id === "wire:http" ? overview.twins.writeRequests.rate : 0);
  for (const wire of wires) join(wire.id, "broker", Math.round((wire.rate - direct(wire)) * 10) / 10);
  for (const { id, target } of routes) {
    join("broker", middle.shownAs(`route:${id}`), rates[`in:${id}`]);
    join(middle.shownAs(`route:${id}`), ends.shownAs(target), rates[`out:${id}`]);
  }
  if (hasNoRoutes) {
    join("broker", NO_ROUTES.id);
    join(NO_ROUTES.id, "twin");
  }

  const columns = [
    { title: "Wires", boxes: wires },
    { title: "Broker", boxes: [brokerBox(overview.broker)] },
    { title: "Routes", boxes: hasNoRoutes ? [{ ...NO_ROUTES, href: link("routes") }] : middle.boxes },
    { title: "Twins and sinks", boxes: ends.boxes },
  ];
  return { columns, lines: [...lines.values()] };
}

const NO_ROUTES = {
  id: "no routes",
  icon: "plus",
  name: "Add a route",
  tone: "absent",
  notes: ["Filter, aggregate, store"],
};

const waiting = (backlog) => backlog > 0 && `${short(backlog)} waiting`;
const line = (...parts) => parts.filter(Boolean).join(" · ");

function capped(all, noun, href) {
  if (all.length <= BOXES_MAX) return { boxes: all, shownAs: (id) => id };
  const [kept, rest] = [all.slice(0, BOXES_MAX - 1), all.slice(BOXES_MAX - 1)];
  const troubled = rest.filter((box) => box.tone).length;
  const others = {
    id: `other ${noun}`,
    icon: rest[0].icon,
    name: `${rest.length} more ${noun}`,
    href,
    rate: sumOfRates(rest.map((box) => box.rate)),
    tone: troubled ? "warn" : "",
    notes: [troubled > 0 && plural(troubled, "needs attention", "need attention")],
  };
  return { boxes: [...kept, others], shownAs: (id) => (kept.some((box) => box.id === id) ? id : others.id) };
}

function wireBox({ name, connections, received }) {
  const notes = [name === "http" ? `${short(connections)} open, with consoles` : plural(connections, "connection")];
  return {
    id: `wire:${name}`,
    icon: "wire",
    name: name.toUpperCase(),
    href: link("broker/connections"),
    rate: received.rate,
    notes,
  };
}

function brokerBox({ published, queues, streams, backlog, retained, discarded }) {
  const notes = [
    line(plural(queues, "queue"), plural(streams, "stream")),
    line(`${short(backlog)} waiting`, `${short(retained)} retained`),
    discarded.total > 0 && `${short(discarded.total)} taken by nobody`,
  ];
  return { id: "broker", icon: "broker", name: "Broker", href: link("broker"), rate: published.rate, notes };
}

function routeBox(route, rates) {
  const dropped = drops(route);
  const note = line(
    route.paused ? "paused" : route.held && "held back",
    waiting(route.queueDepth),
    route.deadLettersWaiting > 0 && plural(route.deadLettersWaiting, "dead letter"),
    dropped > 0 && `${short(dropped)} dropped`,
  );
  return {
    id: `route:${route.id}`,
    icon: route.paused ? "pause" : "route",
    name: route.id,
    href: link("routes", { id: route.id }),
    rate: rates[`in:${route.id}`] ?? null,
    tone: route.paused || route.held ? "warn" : "",
    notes: [note || route.stages.map(({ stage }) => stage).join(" → ") || "no stages"],
  };
}

function targetBox(id, { twins }, sinks, rate) {
  if (id === "twin") {
    const notes = [
      line(plural(twins.entities, "twin"), plural(twins.subscriptions, "subscription")),
      twins.notified.total > 0 && line(`${short(twins.notified.total)} notified`, waiting(twins.backlog)),
    ];
    return { id, icon: "twin", name: "Twins", href: link("twins"), rate: twins.writes.rate, notes };
  }
  if (id === "none") return { id, icon: "bell", name: "Alarms", href: link("alarms"), notes: ["Nothing is passed on"] };
  if (id === "local")
    return {
      id,
      icon: "topic",
      name: "Local topics",
      href: link("broker/topics"),
      rate,
      notes: ["Published again"],
    };
  if (id === "northbound")
    return {
      id,
      icon: "globe",
      name: "Northbound",
      href: link("routes/bridges"),
      rate,
      notes: ["To another broker"],
    };
  const name = id.replace(/^stream:/, "");
  const sink = sinks.find((each) => each.name === name);
  const note = sink
    ? line(sink.lastError ? "failing" : `${sink.type} sink`, `${short(sink.delivered)} delivered`)
    : "stream";
  const href = link(sink ? "routes/sinks" : "broker/streams");
  return {
    id,
    icon: "sink",
    name,
    href,
    rate,
    tone: sink?.lastError ? "bad" : "",
    notes: [note, waiting(sink?.backlog)],
  };
}
