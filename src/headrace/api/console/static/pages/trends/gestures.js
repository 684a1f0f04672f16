// What pointers and keys do to a chart. A mouse drags over a range, and two fingers pinch or move it.
import { useRef } from "../../lib/preact.js";

const DRAG_PX_MIN = 5;
const KEY_STEP = 0.01; // of the range

/** Handlers for the plot. `shareAt(event)` is how far along the `range` the pointer is, from 0 to 1. */
export function useGestures({ range, cursor, shareAt, snap, onCursor, onSelect, onPreview, onZoom }) {
  const { current: held } = useRef({ fingers: new Map() });
  const timeAt = (event) => range[0] + shareAt(event) * (range[1] - range[0]);

  /** The range that keeps under each finger the time that it first touched. */
  function pinched() {
    const [one, other] = held.fingers.values();
    const length = (other.time - one.time) / (other.share - one.share);
    if (!(length > 0 && length < Infinity)) return held.pinched;
    const from = one.time - one.share * length;
    return [from, from + length];
  }

  function onPointerDown(event) {
    if (event.button) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    if (event.pointerType !== "touch") held.drag = { time: timeAt(event), x: event.clientX };
    else if (held.fingers.size < 2)
      held.fingers.set(event.pointerId, { share: shareAt(event), time: timeAt(event) });
    onCursor(snap(timeAt(event)));
  }

  function onPointerMove(event) {
    const finger = held.fingers.get(event.pointerId);
    if (finger) finger.share = shareAt(event);
    if (held.fingers.size === 2) return onPreview((held.pinched = pinched()));
    if (finger) finger.time = timeAt(event);
    if (held.drag) onSelect([held.drag.time, timeAt(event)].sort((a, b) => a - b));
    onCursor(snap(timeAt(event)));
  }

  function onPointerUp(event) {
    const isDragged = held.drag && Math.abs(event.clientX - held.drag.x) >= DRAG_PX_MIN;
    const chosen = isDragged ? [held.drag.time, timeAt(event)].sort((a, b) => a - b) : held.pinched;
    onPointerCancel(event);
    if (chosen) onZoom(...chosen);
  }

  function onPointerCancel(event) {
    held.fingers.delete(event.pointerId);
    held.drag = held.pinched = null;
    onSelect(null);
    onPreview(null);
  }

  function onKeyDown(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Escape") onCursor(null);
    if (!direction || event.altKey || event.metaKey) return;
    event.preventDefault();
    const moved = (cursor ?? range[1]) + direction * KEY_STEP * (range[1] - range[0]);
    onCursor(Math.min(Math.max(moved, range[0]), range[1]));
  }

  const onPointerLeave = (event) => event.pointerType === "touch" || onCursor(null);
  return { onPointerDown, onPointerMove, onPointerUp, onPointerCancel, onPointerLeave, onKeyDown };
}
