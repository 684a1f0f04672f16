// Taps and traces: a lease on the server, read by long polls and given back when the view closes.
import { call, path } from "./api.js";
import { place } from "./place.js";
import { useEffect, useState } from "./preact.js";

const WAIT_S = 15;
const GATHER_MS = 300;

/** Calls `receive(items)` while `subject` is set. Returns `{live, missed, error}`. */
export function useFeed(kind, subject, receive) {
  const [state, setState] = useState({});

  useEffect(() => {
    if (!subject) return setState(({ missed }) => ({ missed }));
    const stop = new AbortController();
    const query = { namespace: place.get().query.namespace };
    const lease = call("POST", kind, { query, body: subject }).then(({ id }) => path`${kind}/${id}`);

    async function follow(route) {
      for (let after = 0, missed = 0; !stop.signal.aborted;) {
        setState({ live: true, missed });
        const page = await call("GET", route, {
          query: { ...query, after, wait: WAIT_S },
          signal: stop.signal,
        });
        if (page.items.length) receive(page.items);
        after = page.next;
        missed = page.missed; // since the lease began
        await new Promise((resolve) => setTimeout(resolve, GATHER_MS));
      }
    }

    setState({});
    lease.then(follow).catch((error) => stop.signal.aborted || setState({ error }));
    return () => {
      stop.abort();
      // If this fails, the lease lapses by itself.
      lease.then((route) => call("DELETE", route, { query })).catch(() => {});
    };
  }, [kind, JSON.stringify(subject)]);

  return state;
}
