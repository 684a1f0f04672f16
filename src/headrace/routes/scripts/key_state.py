"""The state and the named timers that users' code keeps for each key. A run changes both, or neither."""

from collections.abc import Callable
from typing import Any, Final

from headrace.core.settings import duration_ms
from headrace.routes.edgecommons.site import new_header
from headrace.routes.items.item import Item, Unprocessable, item_from_row
from headrace.routes.items.keys import Key
from headrace.routes.items.provenance import Provenance
from headrace.routes.persistence.timers import Timers
from headrace.routes.stage import StageContext

TIMERS_PER_KEY_MAX: Final = 16
NAME_LENGTH_MAX: Final = 128

_PERIODS_BEHIND_MAX: Final = 10
_FIRING_PER_TURN_MS: Final = 20

TimerChanges = dict[str, int | None]  # by name: a delay in milliseconds, or None to cancel
# Runs the user's code on an item, for a key. It calls `KeyState.commit`, or else raises.
Run = Callable[[Item, str, list[Item]], None]


def timer_of(item: Item) -> str | None:
    """The name of the timer that this run is for. It is in the bindings, so that a dead letter keeps it."""
    return None if item.bindings is None else item.bindings.get("timer")


def delay_ms(name: object, after: object) -> int:
    """Raises `Unprocessable`."""
    if not isinstance(name, str) or not 0 < len(name) <= NAME_LENGTH_MAX or not name.isprintable():
        raise Unprocessable(f"a timer's name is 1 to {NAME_LENGTH_MAX} printable characters")
    try:
        delay = duration_ms(str(after)[:100])
    except ValueError as error:
        raise Unprocessable(f"the timer {name}: {error}") from None
    if not delay:
        raise Unprocessable(f"the timer {name} needs a delay above zero")
    return delay


class KeyState:
    def __init__(self, context: StageContext, key: Key, run: Run) -> None:
        self.states = context.state()
        self._context = context
        self._key = key
        self._run = run
        self._named = context.state(idle_min_ms=None)  # by name: when it is due, and the message that set it
        self._earliest = context.state(idle_min_ms=None)
        self._timers = Timers(self._earliest, self._fire)
        self._now_ms = 0  # the route's time
        self._turn_ends_ms: int | None = None
        context.timer_sources.append(self)

    def process(self, item: Item, out: list[Item]) -> None:
        """First fires the key's timers that were due before the message arrived."""
        key = self._key.of(item)
        self._now_ms = item.received_ms
        while (due_ms := self._timers.due_ms(key)) is not None and due_ms <= item.received_ms:
            self._timers.fire_if_due(key, item.received_ms, out)
        self._run(item, key, out)

    def fire_due(self, now_ms: int, out: list[Item]) -> bool:
        self._now_ms = now_ms
        self._turn_ends_ms = self._context.route.clock.monotonic_ms() + _FIRING_PER_TURN_MS
        has_more = self._timers.fire_due(now_ms, out)
        self._turn_ends_ms = None
        return has_more

    def commit(self, item: Item, key: str, state: Any, changes: TimerChanges) -> None:
        """Stores a run's state and timers.

        An empty `state` is removed. After `Unprocessable`, nothing has changed.
        """
        named = self._changed_timers(item, key, changes) if changes else None
        if named:
            self._named.make_room([key])
            self._earliest.make_room([key])
        if state:
            self.states.put(key, state)
        else:
            self.states.remove(key)
        if named is not None:
            self._put_timers(key, named)
        if item.trace is not None:
            for name, delay in changes.items():
                outcome, when = (
                    ("timer cancelled", "") if delay is None else ("timer set", f", in {delay} ms")
                )
                item.trace.step(self._context.route.place, outcome, f"{self._context.place}: {name}{when}")

    def result(self, item: Item, result: Item, is_repeatable: bool) -> Item:
        """A timer's result is a reading of its own: it has the timer's time, and an id of its own."""
        if timer_of(item) is None:
            return self._context.reshaped(item, result, is_repeatable)
        provenance = result.provenance = Provenance()
        provenance.time_us = item.received_ms * 1000
        provenance.element = "" if item.provenance is None else item.provenance.element
        header = result.envelope.get("header")
        if isinstance(header, dict):
            cause = header.get("correlation_id") or header.get("uuid")
            name, version = header.get("name", ""), header.get("version", "")
            result.envelope["header"] = new_header(name, version, item.received_ms, cause)
        return result

    def _changed_timers(self, item: Item, key: str, changes: TimerChanges) -> dict[str, Any]:
        named = dict(self._named.get(key) or {})
        for name, delay in changes.items():
            if delay is None:
                named.pop(name, None)
                continue
            # A repeating timer counts from when it was due, so it does not drift. After a long outage it
            # counts from now.
            is_far_behind = self._now_ms - item.received_ms > _PERIODS_BEHIND_MAX * delay
            named[name] = [(self._now_ms if is_far_behind else item.received_ms) + delay, item.as_row()]
        if len(named) > TIMERS_PER_KEY_MAX:
            raise Unprocessable(f"a key has at most {TIMERS_PER_KEY_MAX} timers")
        return named

    def _put_timers(self, key: str, named: dict[str, Any]) -> None:
        if named:
            self._named.put(key, named)
            self._timers.set(key, min(due_ms for due_ms, _ in named.values()))
        else:
            self._named.remove(key)
            self._timers.cancel(key)

    def _fire(self, key: str, due_ms: int, out: list[Item]) -> None:
        if self._turn_ends_ms is not None and self._context.route.clock.monotonic_ms() > self._turn_ends_ms:
            self._timers.set(key, due_ms)  # it waits for the next slice
            return
        named = dict(self._named.get(key) or {})
        if not named:  # they were evicted
            return
        name = min(named, key=lambda each: (named[each][0], each))
        item = item_from_row(named.pop(name)[1])
        item.received_ms, item.bindings = due_ms, {"timer": name}
        self._put_timers(key, named)
        try:
            self._run(item, key, out)
        except Unprocessable as error:
            self._context.refuse(item, f"the timer {name}: {error}")
        except Exception as error:
            self._context.refuse(item, f"the timer {name}: {type(error).__name__}: {error}")
