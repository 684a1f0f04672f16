// An alarm on one signal. It becomes a route of its own, so the twin's route may belong to the config file.
import { Check, Field, Select } from "../../components/controls.js";
import { Notice } from "../../components/states.js";
import { get, path, post } from "../../lib/api.js";
import { adjust, link, place } from "../../lib/place.js";
import { html, useState } from "../../lib/preact.js";
import { SEVERITIES } from "../../lib/severities.js";
import { EditorPage, latestOn } from "./editing.js";
import { Editor } from "./editor.js";
import { asTyped, fromTyped, withMember } from "./schema.js";
import { ROUTES } from "./stored.js";

const CONDITIONS = [
  ["above", "is above"],
  ["below", "is below"],
  ["equal", "equals"],
  ["notEqual", "does not equal"],
  ["silentFor", "is silent for"],
  ["badQuality", "has bad quality"],
];

function AlarmForm({ value: route, onValue }) {
  const at = Array.isArray(route.pipeline) ? route.pipeline.findLastIndex((stage) => stage?.alarm) : -1;
  const alarm = route.pipeline?.[at]?.alarm ?? {};
  const given = CONDITIONS.map(([key]) => key).find((key) => key in alarm);
  const [condition, setCondition] = useState(given ?? "above");
  const [typed, setTyped] = useState(asTyped(alarm[condition], []));
  if (at < 0) return html`<p class="muted">This route has no alarm stage.</p>`;

  const setAlarm = (changed) => onValue({ ...route, pipeline: route.pipeline.with(at, { alarm: changed }) });
  function setRule(key, text) {
    const limit = key === "badQuality" ? true : text === "" ? undefined : fromTyped(text, []);
    const rest = { ...alarm, [condition]: undefined, ...(key === "silentFor" && { for: undefined }) };
    setCondition(key);
    setTyped(text);
    setAlarm(withMember(rest, key, limit));
  }
  const bind = (key) => ({
    value: alarm[key] ?? "",
    onValue: (text) => setAlarm(withMember(alarm, key, text || undefined)),
  });
  const isSilence = condition === "silentFor";
  return html`<div class="row bottom">
      <${Select} grows label="When it" options=${CONDITIONS} value=${condition} onValue=${(key) => setRule(key, typed)} />
      ${
        condition !== "badQuality" &&
        html`<${Field} grows mono label=${isSilence ? "Time" : "Limit"} placeholder=${isSilence ? "5m" : "80"}
          value=${typed} onValue=${(text) => setRule(condition, text)} />`
      }
    </div>
    <div class="row bottom">
      ${!isSilence && html`<${Field} grows mono label="For at least" placeholder="0s" ...${bind("for")} />`}
      <${Select} grows label="Severity" options=${SEVERITIES.map((each) => [each, each])} ...${bind("severity")} />
    </div>
    <${Field} mono label="Name" ...${bind("name")} />
    <p class="muted small">It is saved as the route <code>${route.id}</code>, which only watches.</p>`;
}

const QUICK = { label: "Alarm", Form: AlarmForm };

export function NewAlarm() {
  const { entity, attribute, route, every } = place.use().query;
  async function load() {
    const twin = await get(path`twins/entities/${entity}`).catch(() => ({}));
    const signal = [twin[attribute]].flat()[0]?.signalId?.value ?? attribute;
    const alarm = { entity, signal, route, everyTwin: Boolean(every) };
    const suggested = await post("routes/-/suggest", { alarm });
    const message = suggested.notes.length ? await latestOn(suggested.config.subscribe) : undefined;
    return message ? post("routes/-/suggest", { alarm, message }) : suggested;
  }
  return html`<${EditorPage} kind=${ROUTES} title="New alarm on ${attribute}" about=${entity}
      back=${[link("twins", { id: entity }), "Twin"]} load=${load}>
    ${({ config, writers, notes }) => html`<div class="row bottom">
        ${
          writers.length > 1 &&
          html`<${Select} label="The route that writes it" options=${writers.map((id) => [id, id])}
            value=${writers[0]} onValue=${(id) => adjust({ route: id })} />`
        }
        <${Check} label="On every twin that the route ${writers[0]} writes" checked=${Boolean(every)}
          onValue=${(isEvery) => adjust({ every: isEvery || null })} />
      </div>
      ${notes.map((note) => html`<${Notice} tone="warn">${note}<//>`)}
      <${Editor} kind=${ROUTES} config=${config} quick=${QUICK}
        keptAs=${JSON.stringify([entity, attribute, route, every])} />`}
  <//>`;
}
