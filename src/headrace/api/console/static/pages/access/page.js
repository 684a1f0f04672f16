import { PageHead } from "../../components/layout.js";
import { html } from "../../lib/preact.js";

export function AccessPage() {
  return html`<${PageHead} title="Access" />`;
}
