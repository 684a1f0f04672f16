import { PageHead } from "../../components/layout.js";
import { html } from "../../lib/preact.js";

export function AlarmsPage() {
  return html`<${PageHead} title="Alarms" />`;
}
