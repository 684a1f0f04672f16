// The one place that knows how preact and htm are loaded. `html` puts values in as text, never as markup.
import htm from "../vendor/htm/htm.module.js";

export const { render } = window.preact;
export const { useEffect, useErrorBoundary, useId, useLayoutEffect, useMemo, useRef, useState } =
  window.preactHooks;
export const html = htm.bind(window.preact.h);
