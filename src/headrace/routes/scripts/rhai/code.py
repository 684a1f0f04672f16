"""The closures that compiled expressions are made of.

Each takes the frame of its function: a list whose first item is the run, and whose others are variables.
"""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

from headrace.routes.scripts.rhai.library.builtin import Builtin, Effect
from headrace.routes.scripts.rhai.library.table import PROPERTIES, Overloads
from headrace.routes.scripts.rhai.operators import BINARY, element, position
from headrace.routes.scripts.rhai.values import (
    SCANNED_PER_STEP,
    Function,
    RhaiError,
    ScriptRun,
    text,
    truth,
    type_name,
)

Frame = list[Any]
Code = Callable[[Frame], Any]

_ENTRY_BYTES: Final = 64


class Absent(Exception):
    """Raised when `?.` meets `()`."""


class LValue(NamedTuple):
    """A variable, or a part of one, that can be changed."""

    slot: int
    keys: tuple[Code, ...] = ()
    optional: tuple[bool, ...] = ()  # for each key

    def locate(self, frame: Frame) -> tuple[Any, Any]:
        """The container that holds the place, now owned by the run, and its key there."""
        if not self.keys:
            return frame, self.slot
        run: ScriptRun = frame[0]
        holder, key = frame, self.slot
        for inner_key, optional in zip([code(frame) for code in self.keys], self.optional, strict=True):
            container = _held(holder, key)
            if container is None and optional:
                raise Absent
            inner_key = position(container, inner_key)
            if isinstance(container, str):
                raise RhaiError("a string cannot be changed through an index")
            container = holder[key] = run.own(container)
            holder, key = container, inner_key
        return holder, key


def _held(holder: Any, key: Any) -> Any:
    return holder.get(key) if type(holder) is dict else holder[key]


def shared(borrowed: Code) -> Code:
    def code(frame: Frame) -> Any:
        run: ScriptRun = frame[0]
        value = borrowed(frame)
        return run.share(value) if run.owned else value

    return code


def present(target: Code) -> Code:
    def code(frame: Frame) -> Any:
        value = target(frame)
        if value is None:
            raise Absent
        return value

    return code


def unless_absent(chain: Code) -> Code:
    def code(frame: Frame) -> Any:
        try:
            return chain(frame)
        except Absent:
            return None

    return code


def property_of(target: Code, name: str) -> Code:
    getters = Overloads(name, 1) if name in PROPERTIES else None

    def code(frame: Frame) -> Any:
        value = target(frame)
        if type(value) is dict:
            return value.get(name)
        if getters is None:
            raise RhaiError(f"{type_name(value)} has no property `{name}`")
        return _read(frame[0], getters.choose([value]), [value])

    return code


def element_of(target: Code, key: Code) -> Code:
    return lambda frame: element(frame[0], target(frame), key(frame))


def template(parts: list[Code]) -> Code:
    def code(frame: Frame) -> str:
        run: ScriptRun = frame[0]
        return "".join([run.made(text(run, part(frame))) for part in parts])

    return code


def binary(symbol: str, left: Code, right: Code) -> Code:
    if symbol == "&&":
        return lambda frame: truth(left(frame)) and truth(right(frame))
    if symbol == "||":
        return lambda frame: truth(left(frame)) or truth(right(frame))
    if symbol == "??":
        return lambda frame: right(frame) if (value := left(frame)) is None else value
    operator = BINARY[symbol]
    return lambda frame: operator(frame[0], left(frame), right(frame))


def assignment(place: LValue, symbol: str, value: Code) -> Code:
    operator = BINARY.get(symbol)

    def code(frame: Frame) -> None:
        run: ScriptRun = frame[0]
        new = value(frame)
        holder, key = place.locate(frame)
        if operator is not None:
            old = _held(holder, key)
            if symbol == "+" and type(old) is list:  # grows in place, and takes one item as well
                more = run.made(new if type(new) is list else [new])
                new = run.own(old)
                new.extend(more)
            else:
                new = operator(run, run.share(old), new)
        elif type(holder) is dict and key not in holder:
            run.allocate(_ENTRY_BYTES)
        holder[key] = new

    return code


def _read(run: ScriptRun, builtin: Builtin, values: list[Any]) -> Any:
    if builtin.effect is Effect.PEEKS or not values:
        return builtin.call(run, *values)
    first = run.share(values[0])
    if isinstance(first, str | list | dict):
        run.spend(len(first) // SCANNED_PER_STEP)
    result = builtin.call(run, *values)
    for value in result if builtin.effect is Effect.REPLACES else (result,):
        run.made(value)
    return result


def reading_call(overloads: Overloads, arguments: list[Code]) -> Code:
    def code(frame: Frame) -> Any:
        values = [argument(frame) for argument in arguments]
        return _read(frame[0], overloads.choose(values), values)

    return code


def changing_call(overloads: Overloads, receiver: LValue | Code, others: list[Code], optional: bool) -> Code:
    def code(frame: Frame) -> Any:
        run: ScriptRun = frame[0]
        if isinstance(receiver, LValue):
            values = [other(frame) for other in others]  # first, since they may share the receiver
            holder, key = receiver.locate(frame)
        else:
            holder, key = [receiver(frame)], 0
            values = [other(frame) for other in others]
        values.insert(0, _held(holder, key))
        if optional and values[0] is None:
            raise Absent
        builtin = overloads.choose(values)
        if builtin.effect is Effect.EDITS:
            holder[key] = values[0] = run.own(values[0])
            return run.share(builtin.call(run, *values))
        new, result = _read(run, builtin, values)
        if isinstance(receiver, LValue) and Function in builtin.types:  # the closure may have moved it
            holder, key = receiver.locate(frame)
        holder[key] = new
        return result

    return code
