// State that is too large or too private for the address, and must still be there when the user comes back.
import { place } from "./place.js";
import { useState } from "./preact.js";

const PREFIX = "headrace-kept:";

/** Like `useState`, for a JSON value. It lasts until the tab closes or the user logs out. */
export function useKept(name, initial) {
  const key = PREFIX + JSON.stringify([place.get().query.namespace, name]);
  const read = () => ({ key, value: JSON.parse(sessionStorage.getItem(key)) ?? initial });
  const [held, setHeld] = useState(read);
  function keep(value) {
    setHeld({ key, value });
    try {
      sessionStorage.setItem(key, JSON.stringify(value ?? null));
    } catch {
      sessionStorage.removeItem(key); // the storage is full, and an older value would mislead
    }
  }
  return [(held.key === key ? held : read()).value, keep];
}

export function forgetKept() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}
