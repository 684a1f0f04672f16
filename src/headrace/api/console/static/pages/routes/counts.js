// Sums of a route's counters.
import { sum } from "../../lib/format.js";

export const outputs = (route) => route.out + route.twinWrites + route.streamAppends;
export const stageDrops = (stage) => sum(Object.values(stage.dropped));
