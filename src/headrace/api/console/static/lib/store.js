// A value that several components share.
import { useLayoutEffect, useState } from "./preact.js";

export function store(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const listener of listeners) listener({});
    },
    /** The value, in a component that is drawn again when it changes. */
    use() {
      const [, redraw] = useState();
      useLayoutEffect(() => {
        listeners.add(redraw);
        return () => listeners.delete(redraw);
      }, []);
      return value;
    },
  };
}
