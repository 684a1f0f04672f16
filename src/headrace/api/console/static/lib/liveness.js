// Whether the server answers. One that hangs refuses nothing, so only a time limit can tell.
import { call } from "./api.js";
import { useEffect } from "./preact.js";
import { store } from "./store.js";

const ASK_EVERY_MS = 1000;
export const ANSWER_MS_MAX = 4000;

/** When the server last answered, if it has stopped; otherwise null. */
export const silentSince = store(null);

/** Fires `back` when the server answers again. */
export const server = new EventTarget();

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A GET that gives up after `ms`. */
export async function getWithin(ms, route, query, signal) {
  const limit = AbortSignal.timeout(ms);
  try {
    return await call("GET", route, { query, signal: AbortSignal.any([signal, limit]) });
  } catch (error) {
    if (!limit.aborted) throw error;
    throw Object.assign(new Error(`The server did not answer within ${ms / 1000} s.`), { status: 0 });
  }
}

/** Keeps `silentSince` true for as long as the component is drawn. */
export function useHeartbeat() {
  useEffect(() => {
    const stop = new AbortController();
    beat(stop.signal);
    return () => stop.abort();
  }, []);
}

async function beat(signal) {
  for (let heardAt = Date.now(); !signal.aborted; await pause(ASK_EVERY_MS)) {
    if (document.hidden) continue;
    const answered = await getWithin(ANSWER_MS_MAX, "whoami", {}, signal).then(
      () => true,
      (error) => error.status >= 400 && error.status < 500, // a 5xx may be a proxy's
    );
    if (signal.aborted) return;
    if (answered) heardAt = Date.now();
    if (answered === (silentSince.get() === null)) continue;
    silentSince.set(answered ? null : heardAt);
    if (answered) server.dispatchEvent(new Event("back"));
  }
}
