// Light or dark: the system's choice, until the user makes one.
import { store } from "./store.js";

const KEY = "headrace-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export const theme = store();

function apply() {
  const name = localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = name;
  theme.set(name);
}

export function toggleTheme() {
  localStorage.setItem(KEY, theme.get() === "dark" ? "light" : "dark");
  apply();
}

/** A colour of tokens.css, for what is drawn on a canvas. */
export function colour(token) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${token}`).trim();
}

system.addEventListener("change", apply);
apply();
