// Links from other pages into the route editor.
import { link } from "../../lib/place.js";

const PAYLOAD_CHARACTERS_MAX = 8000; // the editor finds a longer message itself, among the recent ones

/** Opens the editor with a draft for this message. `payload` is its text. */
export function newRouteLink({ topic, payload }) {
  const fits = typeof payload === "string" && payload.length <= PAYLOAD_CHARACTERS_MAX;
  return link("routes/new", { topic, payload: fits ? payload : undefined });
}

/** Opens the editor with an alarm on one attribute of a twin. `entity` is the twin's id. */
export function newAlarmLink({ entity, attribute }) {
  return link("routes/alarm", { entity, attribute });
}
