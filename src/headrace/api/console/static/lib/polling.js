// Keeps a component's data fresh.
import { ANSWER_MS_MAX, getWithin, server } from "./liveness.js";
import { useEffect, useState } from "./preact.js";
import { store } from "./store.js";

// A slow answer is asked for less often, so that an open console takes a tenth of a server at most.
const REST_PER_WAIT = 10;
const REST_MS_MAX = 25_000; // the topic tree lapses if it is not read for 30 s
const WAIT_MS_MAX = 60_000;

const changes = store(0);

/** Read everything on the page again, after an action that changed it. */
export const refresh = () => changes.set(changes.get() + 1);

/**
 * `{data, error, stale, overdue}` for a GET that is repeated while the tab is visible. `stale` data answers
 * an earlier query of the same route; it stays up so that the page does not jump. `overdue` data has waited
 * some seconds for its next answer. Without a route, nothing is asked.
 */
export function usePolled(route, query = {}, everyMs = 2000) {
  const [last, setLast] = useState({});
  const asked = JSON.stringify([route, query]);

  useEffect(() => {
    if (!route) return;
    const stop = new AbortController();
    let timer;
    let polls = 0;
    async function poll() {
      const started = performance.now();
      let mayRest = false;
      const late = setTimeout(() => setLast((old) => ({ ...old, overdue: true })), Math.max(everyMs, ANSWER_MS_MAX));
      try {
        setLast({ route, asked, data: await getWithin(WAIT_MS_MAX, route, query, stop.signal) });
        mayRest = polls++ > 0; // the first answer is slow because the page is still loading
      } catch (error) {
        if (stop.signal.aborted) return;
        const refused = error.status >= 400 && error.status < 500 && error.status !== 429;
        setLast((old) => ({
          route,
          asked,
          error,
          data: !refused && old.asked === asked ? old.data : undefined,
        }));
        if (refused && error.status !== 404) return;
      } finally {
        clearTimeout(late);
      }
      const rest = mayRest ? Math.min((performance.now() - started) * REST_PER_WAIT, REST_MS_MAX) : 0;
      if (!stop.signal.aborted) timer = setTimeout(pollWhenVisible, Math.max(everyMs, rest));
    }
    function pollWhenVisible() {
      timer = null;
      if (!document.hidden) return poll();
      document.addEventListener("visibilitychange", poll, { once: true, signal: stop.signal });
    }
    // An answer that a hung server held up is no reason to rest.
    function wake() {
      if (!timer) return void (polls = 0);
      clearTimeout(timer);
      pollWhenVisible();
    }
    server.addEventListener("back", wake, { signal: stop.signal });
    poll();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [asked, changes.use()]);

  if (last.route !== route) return {};
  return last.asked === asked ? last : { data: last.data, stale: true };
}
