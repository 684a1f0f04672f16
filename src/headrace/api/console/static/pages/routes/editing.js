// The ways into the editor: a new route, perhaps from a message; a new source; and a change to either.
import { Choices } from "../../components/controls.js";
import { PageHead } from "../../components/layout.js";
import { Loaded, Notice } from "../../components/states.js";
import { get, path, post } from "../../lib/api.js";
import { link, place } from "../../lib/place.js";
import { html, useEffect, useState } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { Editor } from "./editor.js";
import { ROUTES, SOURCES } from "./stored.js";

const NEW_SOURCES = { modbus: { signals: [{}] }, opcua: { browse: "Objects" } };

/** The frame of an editor. `load` gives what it starts from, once for each address. */
export function EditorPage({ kind, title, about, back, load, children }) {
  const [loaded, setLoaded] = useState({});
  const mayEdit = useMay("configure", kind.area);
  const address = JSON.stringify(place.use().query);
  useEffect(() => {
    let isWanted = true;
    const settle = (outcome) => isWanted && setLoaded({ address, ...outcome });
    if (mayEdit) load().then((data) => settle({ data }), (error) => settle({ error }));
    return () => (isWanted = false);
  }, [address, mayEdit]);
  return html`<${PageHead} title=${title} about=${about} back=${back ?? [link(kind.page), kind.title]} />
    ${
      mayEdit
        ? html`<${Loaded} from=${loaded.address === address ? loaded : {}}>${children}<//>`
        : html`<${Notice} tone="warn">You may not change ${kind.area} here.<//>`
    }`;
}

export async function latestOn(filter) {
  const { items } = await get("topics/recent", { filter }).catch(() => ({ items: [] }));
  return items.length ? { ...items.at(-1), time: undefined } : undefined;
}

export function NewRoute() {
  const { topic, payload } = place.use().query;
  async function load() {
    if (!topic) return { config: { target: "twin" } };
    const message = payload === undefined ? await latestOn(topic) : { topic, payload, encoding: "text" };
    const { config } = await post("routes/-/suggest", { message: message ?? { topic, payload: "{}" } });
    return { config, message };
  }
  const about = topic ? "A first draft for this message and its like. Nothing runs until you save." : undefined;
  return html`<${EditorPage} kind=${ROUTES} title="New route" about=${about} load=${load}>
    ${(start) => html`<${Editor} kind=${ROUTES} keptAs="new ${topic}" ...${start} />`}
  <//>`;
}

function SourceType({ value, onValue }) {
  const options = [
    ["modbus", "Modbus"],
    ["opcua", "OPC UA"],
  ];
  const choose = (type) => type !== value.type && onValue({ name: value.name, type, ...NEW_SOURCES[type] });
  return html`<div><${Choices} label="Type" options=${options} value=${value.type} onValue=${choose} /></div>
    ${
      value.type === "opcua" &&
      html`<p class="muted small">It uses the login and the certificates that the config file has for its URL,
        under <code>sourceLogins</code>. With none, it connects anonymously and without encryption.</p>`
    }`;
}

export function NewSource() {
  const load = async () => ({ type: "modbus", ...NEW_SOURCES.modbus });
  return html`<${EditorPage} kind=${SOURCES} title="New source" load=${load}>
    ${(config) => html`<${Editor} kind=${SOURCES} config=${config} keptAs="new" Above=${SourceType} />`}
  <//>`;
}

function Change({ kind }) {
  const { id } = place.use().query;
  const load = () => get(path`${kind.area}/${id}/definition`);
  return html`<${EditorPage} kind=${kind} title="Edit ${id}" back=${[link(kind.page, { id }), id]} load=${load}>
    ${({ owner, version, config }) =>
      owner === "file"
        ? html`<${Notice} tone="warn">This ${kind.noun} belongs to the config file. Change it there, and reload.<//>`
        : html`<${Editor} kind=${kind} name=${id} version=${version} config=${config} keptAs="edit ${id}" />`}
  <//>`;
}

export const EditRoute = () => html`<${Change} kind=${ROUTES} />`;
export const EditSource = () => html`<${Change} kind=${SOURCES} />`;
