"""A script with state and timers. It changes them through its result, so a failed run changes nothing."""

from typing import Any, Final

from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import Key
from headrace.routes.scripts.key_state import KeyState, TimerChanges, delay_ms, timer_of
from headrace.routes.scripts.runner import Runner
from headrace.routes.scripts.stages import Derived, ScriptStage
from headrace.routes.stage import StageContext

_MEMBERS: Final = frozenset({"body", "state", "timers"})


class StatefulScriptStage(ScriptStage):
    def __init__(self, context: StageContext, runner: Runner, derived: Derived | None, key: Key) -> None:
        super().__init__(context, runner, derived)
        self._kept = KeyState(context, key, self._run)

    def _run_each(self, items: list[Item], out: list[Item]) -> None:
        for item in items:
            try:
                self._kept.process(item, out)
            except Unprocessable as error:
                self._context.refuse(item, str(error))

    def _run(self, item: Item, key: str, out: list[Item]) -> None:
        state = self._kept.states.get(key) or {}
        returned = self._runner.evaluate(item, {"state": state, "timer": timer_of(item)})
        if returned is None:
            returned = {}
        if not isinstance(returned, dict) or not _MEMBERS.issuperset(returned):
            raise Unprocessable(
                "a script with `state` gives a map of `body`, `state` and `timers`, or nothing"
            )
        body, new_state = returned.get("body"), returned.get("state")
        if not isinstance(new_state, dict | None):
            raise Unprocessable("the result's `state` must be a map")
        changes = _timer_changes(returned.get("timers"))
        result = None
        if body is not None:
            result = (
                item.with_body(body) if self._derived is None else self._result(item, body, self._derived)
            )
        self._kept.commit(item, key, state if new_state is None else new_state, changes)
        if result is not None:
            out.append(self._kept.result(item, result, False))
        elif timer_of(item) is None:
            self._context.dropped(item, "no result")


def _timer_changes(timers: Any) -> TimerChanges:
    if timers is None:
        return {}
    if not isinstance(timers, dict):
        raise Unprocessable("the result's `timers` must be a map from names to durations, or to false")
    return {name: None if after is False else delay_ms(name, after) for name, after in timers.items()}
