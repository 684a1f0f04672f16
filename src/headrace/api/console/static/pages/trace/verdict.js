// A journey in a word: the answer to what the trace asks.
import { isLoss, toneOf } from "../../components/steps.js";

const WRITTEN_TO = /^(.*?): /; // absent where permissions hide the twin

/** As the server decides it: a message that no route takes is lost only to a twin. */
export const isLost = (steps, { entity }) =>
  steps.some((step) => isLoss(step) || (entity && step.outcome === "skipped"));

/** `{label, tone, also}`, where `also` is a second outcome that should not be overlooked. */
export function verdict(steps, { entity, losses }) {
  const said = (step) => step && { label: step.outcome, tone: toneOf(step) };
  const first = (...outcomes) => steps.find((step) => outcomes.includes(step.outcome));
  const writes = steps.filter((step) => step.outcome === "written");
  const isWanted = (step) => !entity || (WRITTEN_TO.exec(step.detail)?.[1] ?? entity) === entity;

  const written = said(writes.find(isWanted));
  const lost = said(steps.find(isLoss));
  const astray = first("skipped") && { label: "no route", tone: entity ? "warn" : "" };
  const elsewhere = writes.length > 0 && !written && { label: "other twin", tone: "warn" };
  const passedOn = said(first("appended", "published", "folded"));
  const delivered = said(first("delivered"));
  // A message that a route has yet to take is not done, whichever client has read it.
  const ofRoutes = steps.filter((step) => step.place.startsWith("route "));
  const waits = ofRoutes.length > 0 && ofRoutes.every((step) => ["queued", "delayed"].includes(step.outcome));
  const waiting = waits && said(first("delayed") ?? ofRoutes[0]);

  const unrouted = first("unrouted") && lost;
  const ranked = losses
    ? [lost, astray, written, delivered]
    : entity
      ? [written, unrouted, astray, lost, elsewhere, waiting, passedOn, delivered]
      : [written, passedOn, unrouted, astray, lost, waiting, delivered];
  const [main = said(steps.at(-1)), ...others] = ranked.filter(Boolean);
  const also = [lost, written, main === astray && delivered].find((each) => each !== main && others.includes(each));
  return { ...main, also: also?.label };
}
