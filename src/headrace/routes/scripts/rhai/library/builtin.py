"""How a library function is declared, and what several of them share."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from headrace.routes.scripts.rhai.values import Function, RhaiError


class Effect(Enum):
    """What a function does to its first argument, which decides what is copied and counted."""

    PEEKS = auto()  # takes constant time or counts its own steps, and returns no part of it
    READS = auto()  # passes over it, and may return parts of it or a new value
    EDITS = auto()  # changes it in place, in constant time or counting its own steps
    REPLACES = auto()  # returns its new value, and the result


class Builtin(NamedTuple):
    name: str
    types: tuple[Any, ...]  # of each argument: a type, a tuple of types, or `object`
    call: Callable[..., Any]  # given the run, then the arguments
    effect: Effect = Effect.READS

    def takes(self, types: tuple[type, ...]) -> bool:
        return all(
            wanted in (object, bool) if given is bool else issubclass(given, wanted)
            for given, wanted in zip(types, self.types, strict=True)
        )


def start_of(length: int, start: int) -> int:
    """A negative start counts from the end, and one outside is moved to the nearest end."""
    return max(length + start, 0) if start < 0 else min(start, length)


def span(length: int, *where: Any) -> slice:
    """From a range, a start, or a start and a count."""
    if isinstance(where[0], range):
        return slice(max(where[0].start, 0), max(where[0].start, where[0].stop, 0))
    start = start_of(length, where[0])
    return slice(start, start + max(where[1], 0) if len(where) > 1 else length)


def with_span(
    name: str, kind: type, call: Callable[..., Any], effect: Effect = Effect.READS
) -> list[Builtin]:
    """`call(value, slice)`, for each way of writing a span."""
    return [
        Builtin(
            name, (kind, *types), lambda run, value, *where: call(value, span(len(value), *where)), effect
        )
        for types in ((range,), (int,), (int, int))
    ]


def taking(function: Function, count: int) -> Callable[..., Any]:
    """`function` as one that is given `count` arguments and an index, which it need not take."""
    if function.arity == count + 1:
        return function.call
    if function.arity != count:
        raise RhaiError(f"this closure takes {function.arity} arguments, not {count} or {count + 1}")
    return lambda *arguments: function.call(*arguments[:-1])


def invoke(function: Function, *arguments: Any) -> Any:
    if function.arity != len(arguments):
        raise RhaiError(f"this closure takes {function.arity} arguments, not {len(arguments)}")
    return function.call(*arguments)
