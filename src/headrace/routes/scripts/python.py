"""Trusted Python stages. `Message`, `Output` and `StageFunction` are public."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import Key
from headrace.routes.scripts.key_state import KeyState, TimerChanges, delay_ms, timer_of
from headrace.routes.scripts.script import ScriptError, as_json
from headrace.routes.stage import StageContext


def _copy(data: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(data))


class Message:
    """What a Python stage is given. Its parts are copies, so the stage may change them."""

    def __init__(
        self, item: Item, key: str, state: dict[str, Any], options: dict[str, Any], timers: TimerChanges
    ) -> None:
        self._item = item
        self._timers = timers
        self.topic = item.topic
        self.received_ms = item.received_ms
        self.key = key
        self.state = state  # JSON data that is kept for this key, in the same commit as the results
        self.options = options  # from the config, and the same object for every message
        self.timer = timer_of(item)  # the name of the timer that fired, if this is the message that set it

    def set_timer(self, name: str, after: str) -> None:
        """Have the function called again after a duration such as `30s`, unless it is set anew by then."""
        self._timers[name] = delay_ms(name, after)

    def cancel_timer(self, name: str) -> None:
        self._timers[name] = None

    @cached_property
    def body(self) -> Any:
        return _copy(self._item.body)

    @cached_property
    def header(self) -> Any:
        return _copy(self._item.envelope.get("header"))

    @cached_property
    def identity(self) -> Any:
        return _copy(self._item.identity())

    @cached_property
    def tags(self) -> Any:
        return _copy(self._item.envelope.get("tags"))


class Output(NamedTuple):
    """A result that goes to a topic of its own."""

    body: Any
    topic: str


# It returns a new body, an `Output`, or None to drop the message. A generator can yield several.
StageFunction = Callable[[Message], Any]


def find_function(name: str, folder: Path) -> StageFunction:
    module_name, _, function_name = name.partition(":")
    try:
        function: StageFunction = getattr(_module(module_name, folder), function_name)
    except (Exception, SystemExit) as error:  # importing runs the user's code
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise ValueError(f"{name} is not a function")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"{name} is async, but a stage must give its result at once; use plain `def`")
    return function


def _module(name: str, folder: Path) -> ModuleType:
    """A file in the scripts folder is read afresh, so that a reload sees its changes."""
    path = folder.joinpath(*name.split(".")).with_suffix(".py")
    importlib.invalidate_caches()
    if not path.is_file():
        return importlib.import_module(name)
    if (neighbours := str(folder.absolute())) not in sys.path:
        sys.path.append(neighbours)  # last, so that no file there hides a library
    spec = importlib.util.spec_from_file_location(f"headrace_stage_{name}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The loader is not used, since its cached bytecode can miss an edit within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


class PythonStage:
    def __init__(
        self, context: StageContext, function: StageFunction, key: Key, options: dict[str, Any]
    ) -> None:
        self._context = context
        self._function = function
        self._options = _copy(options)
        self._kept = KeyState(context, key, self._run)

    def process(self, item: Item, out: list[Item]) -> None:
        self._kept.process(item, out)

    def _run(self, item: Item, key: str, out: list[Item]) -> None:
        before = self._kept.states.get(key)
        timers: TimerChanges = {}
        message = Message(item, key, _copy(before) if before else {}, self._options, timers)
        try:
            returned = self._function(message)
            results = returned if isinstance(returned, Iterator) else [returned]
            items = [_result(item, result) for result in results if result is not None]
            after = as_json(message.state)
        except ScriptError as error:
            raise Unprocessable(str(error)) from None
        except SystemExit:
            raise Unprocessable("the stage called sys.exit") from None
        self._kept.commit(item, key, after, timers)
        if not items and message.timer is None:
            self._context.dropped(item, "no result")
        is_repeatable = len(items) == 1 and not before and not after and not timers
        for result in items:
            out.append(self._kept.result(item, result, is_repeatable))


def _result(item: Item, returned: Any) -> Item:
    if not isinstance(returned, Output):
        return item.with_body(as_json(returned))
    result = item.with_body(as_json(returned.body))
    result.output_topic = str(returned.topic)
    return result
