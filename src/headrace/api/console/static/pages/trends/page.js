import { PageHead } from "../../components/layout.js";
import { html } from "../../lib/preact.js";

export function TrendsPage() {
  return html`<${PageHead} title="Trends" />`;
}
