// Sums of a route's counters.
import { sum } from "../../lib/format.js";

export const outputs = (route) => route.out + route.twinWrites + route.streamAppends;
export const drops = (route) =>
  route.dropped + route.skipped + sum(route.stages.flatMap((stage) => Object.values(stage.dropped)));
