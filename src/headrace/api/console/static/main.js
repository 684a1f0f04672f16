import { html, render } from "./lib/preact.js";
import { Shell } from "./shell/shell.js";

render(html`<${Shell} />`, document.getElementById("console"));
