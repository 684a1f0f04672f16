// Taps and traces: a lease on the server, read by long polls and given back when the view or the tab closes.
import { call, path } from "./api.js";
import { ANSWER_MS_MAX, getWithin, pause, silentSince } from "./liveness.js";
import { place } from "./place.js";
import { useEffect, useState } from "./preact.js";

const WAIT_S = 5;
const GATHER_MS = 300;
const RETRY_MS = 1000;

const mayPass = ({ status }) => !status || status === 429 || status >= 500;

/**
 * Calls `receive(items)` while `subject` is set. Returns `{live, missed, interrupted, error}`.
 * After a short cut it reads on from where it was. If the lease has lapsed, or the server has started again,
 * it opens another, and `interrupted` says that what came between was not seen.
 */
export function useFeed(kind, subject, receive) {
  const [state, setState] = useState({});
  const isSilent = silentSince.use() !== null;

  useEffect(() => {
    if (!subject) return setState(({ missed, interrupted }) => ({ missed, interrupted }));
    const stop = new AbortController();
    const query = { namespace: place.get().query.namespace };
    const report = (changes) => stop.signal.aborted || setState((old) => ({ ...old, ...changes }));
    let lease = null; // {route, after, missed}
    let missed = 0;

    function giveBack() {
      // If this fails, the lease lapses by itself.
      if (lease) call("DELETE", lease.route, { query, keepalive: true }).catch(() => {});
    }

    async function open() {
      const signal = AbortSignal.timeout(WAIT_S * 1000 + ANSWER_MS_MAX);
      const { id } = await call("POST", kind, { query, body: subject, signal });
      lease = { route: path`${kind}/${id}`, after: 0, missed: 0 };
      if (stop.signal.aborted) giveBack();
    }

    async function read(wait) {
      const asked = { ...query, after: lease.after, wait };
      const page = await getWithin(wait * 1000 + ANSWER_MS_MAX, lease.route, asked, stop.signal);
      if (page.items.length) receive(page.items);
      missed += page.missed - lease.missed;
      Object.assign(lease, { after: page.next, missed: page.missed });
    }

    async function follow() {
      for (let failed = false; !stop.signal.aborted; await pause(failed ? RETRY_MS : GATHER_MS)) {
        try {
          await (lease ? read(failed ? 0 : WAIT_S) : open());
          failed = false;
          report({ live: true, missed, error: undefined });
        } catch (error) {
          failed = true;
          const isGone = lease && error.status === 404;
          if (isGone) lease = null;
          report(isGone ? { live: false, interrupted: true } : { live: false, error });
          if (!isGone && !mayPass(error)) return;
        }
      }
    }

    setState({});
    addEventListener("pagehide", giveBack, { signal: stop.signal });
    follow();
    return () => {
      stop.abort();
      giveBack();
    };
  }, [kind, JSON.stringify(subject)]);

  return isSilent ? { ...state, live: false } : state;
}
