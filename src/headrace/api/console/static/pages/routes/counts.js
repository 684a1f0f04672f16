// Sums of a route's counters.
import { sum } from "../../lib/format.js";

export const outputs = (route) => route.out + route.twinWrites + route.streamAppends;
export const drops = (route) =>
  route.dropped + route.skipped + sum(route.stages.flatMap((stage) => Object.values(stage.dropped)));

/** A row of the CSV export, with the figures that the table shows. */
export const exportedRoute = (route) => ({
  id: route.id,
  namespace: route.namespace,
  owner: route.owner,
  version: route.version,
  subscribe: route.subscribe.join(", "),
  stages: route.stages.map(({ stage }) => stage).join(", "),
  target: route.target,
  paused: route.paused,
  fault: route.fault,
  waiting: route.queueDepth,
  in: route.in,
  out: outputs(route),
  dropped: drops(route),
  deadLetters: route.deadLettersWaiting,
});
