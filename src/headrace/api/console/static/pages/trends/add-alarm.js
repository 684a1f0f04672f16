import { Button } from "../../components/controls.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { newAlarmLink } from "../routes/link.js";

/** An alarm is a stage of a route, so it takes the right to change routes. */
export function AddAlarm({ series }) {
  if (!useMay("configure", "routes")) return null;
  return html`<${Button} kind="quiet" icon="bell" label="Add an alarm on ${series.label}"
    href=${newAlarmLink(series)} />`;
}
