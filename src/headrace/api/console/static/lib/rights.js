// What the user may do here, as the server tells it. A control that would be refused is not offered.
import { usePolled } from "./polling.js";
import { store } from "./store.js";

/** The answer of `GET rights` for the current namespace. The frame sets it before it draws a page. */
export const rights = store(null);

/** `verb` is the `needs` of the endpoint, and `area` the first part of its path: `may("write", "queues")`. */
export const may = (verb, area) => rights.get()?.management[area]?.includes(verb) ?? false;

/** `may`, in a component that is drawn again when the rights change. */
export function useMay(verb, area) {
  rights.use();
  return may(verb, area);
}

/** Whether the user has the role admin with no denials, which changing users takes. */
export const useIsAdmin = () => rights.use()?.admin ?? false;

/** A permission on data: `useMayOn("consume", "queue", name)`. It is false until the server has answered. */
export function useMayOn(verb, kind, name) {
  const isAdmin = useIsAdmin();
  const check = `${verb}:${kind}:${name}`;
  const { data } = usePolled(isAdmin ? null : "rights", { check }, 30_000);
  return isAdmin || (data?.checks[check] ?? false);
}
