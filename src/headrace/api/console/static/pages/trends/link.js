// Links from other pages to the trend page.
import { link } from "../../lib/place.js";

/** As the address and the API spell a signal. No id has a `|`. */
export const signalOf = ({ entity, attribute = "" }) => `${entity}|${attribute}`;

export function parseSignal(signal) {
  const [entity, attribute = ""] = signal.split(/\|(.*)/s);
  return { entity, attribute };
}

/**
 * `signals` is `[{entity, attribute}]`; one with no attribute stands for that twin's first signals.
 * `view` may have `from`, `to` and the other parameters of the trend API.
 */
export function trendLink(signals, view = {}) {
  return link("trends", { signal: signals.map(signalOf), ...view });
}
