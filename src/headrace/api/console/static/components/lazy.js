// A view whose code is fetched when it is first drawn.
import { server } from "../lib/liveness.js";
import { load } from "../lib/modules.js";
import { html, useEffect, useLayoutEffect, useState } from "../lib/preact.js";
import { Button } from "./controls.js";
import { Empty, Loading } from "./states.js";

/** The component that `module` exports as `name`. */
export function lazy(module, name) {
  let View;
  return function Lazy(properties) {
    const [outcome, setOutcome] = useState();
    function loaded(exports) {
      View = exports[name];
      setOutcome({});
    }
    useLayoutEffect(() => void (View || load(module).then(loaded, (error) => setOutcome({ error }))), []);
    return html`<${View ?? (outcome?.error ? NotLoaded : Loading)} ...${properties} />`;
  };
}

const reload = () => location.reload();

/** A browser does not fetch a module again once it has failed, so only a reload helps. */
function NotLoaded() {
  useEffect(() => {
    server.addEventListener("back", reload);
    return () => server.removeEventListener("back", reload);
  }, []);
  return html`<${Empty} icon="alert" title="This page could not be loaded"
    action=${html`<${Button} kind="primary" onClick=${reload}>Reload<//>`}>
    The server cannot be reached, or it has been upgraded since the console was opened.
  <//>`;
}
