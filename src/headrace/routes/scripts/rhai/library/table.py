"""The whole library, and the choice among functions of one name by the types of their arguments."""

import logging
from typing import Any, Final

import msgspec

from headrace.routes.scripts.rhai.library.arrays import ARRAYS
from headrace.routes.scripts.rhai.library.builtin import Builtin, Effect, invoke
from headrace.routes.scripts.rhai.library.maps import MAPS
from headrace.routes.scripts.rhai.library.numbers import NUMBERS
from headrace.routes.scripts.rhai.library.strings import STRINGS
from headrace.routes.scripts.rhai.values import Function, RhaiError, ScriptRun, shown, text, type_name
from headrace.routes.scripts.script import ScriptError, as_json

log = logging.getLogger(__name__)

_PRINT_STEPS: Final = 1000  # so that a loop cannot flood the log
_PRINT_CHARACTERS: Final = 1000
_JSON_BYTES_PER_CHARACTER: Final = 32

# These can be written without brackets, except on a map.
PROPERTIES: Final = frozenset(
    {"len", "is_empty", "bytes", "chars", "floor", "ceiling", "round", "int", "fraction"}
    | {"is_nan", "is_finite", "is_infinite", "is_zero", "is_odd", "is_even"}
)


def _print(run: ScriptRun, value: Any) -> None:
    run.spend(_PRINT_STEPS)
    log.debug("script says %r", text(run, value)[:_PRINT_CHARACTERS])


def _stepped(run: ScriptRun, start: int, end: int, step: int) -> range:
    if step == 0:
        raise RhaiError("a range cannot have a step of zero")
    return range(start, end, step)


def _parse_json(run: ScriptRun, source: str) -> Any:
    run.allocate(_JSON_BYTES_PER_CHARACTER * len(source))
    try:
        return as_json(msgspec.json.decode(str(source)))
    except (msgspec.DecodeError, RecursionError, ScriptError) as error:
        raise RhaiError(f"this text is not usable JSON: {error}") from None


_GENERAL: Final = (
    Builtin("type_of", (object,), lambda run, value: type_name(value), Effect.PEEKS),
    Builtin("to_string", (object,), text, Effect.PEEKS),
    Builtin("to_debug", (object,), shown, Effect.PEEKS),
    Builtin("print", (object,), _print, Effect.PEEKS),
    Builtin("debug", (object,), _print, Effect.PEEKS),
    Builtin("parse_json", (str,), _parse_json),
    Builtin("range", (int, int), lambda run, start, end: range(start, end)),
    Builtin("range", (int, int, int), _stepped),
    Builtin("contains", (range, int), lambda run, numbers, number: number in numbers, Effect.PEEKS),
    *(
        Builtin("call", (Function, *[object] * count), lambda run, *values: invoke(*values), Effect.PEEKS)
        for count in range(9)
    ),
)
BUILTINS: Final = (*ARRAYS, *MAPS, *STRINGS, *NUMBERS, *_GENERAL)


class Overloads:
    """The library's functions of one name and number of arguments, which may be none."""

    def __init__(self, name: str, arity: int) -> None:
        self._name = name
        self._chosen: dict[tuple[type, ...], Builtin] = {}
        self.candidates = [each for each in BUILTINS if each.name == name and len(each.types) == arity]

    def choose(self, arguments: list[Any]) -> Builtin:
        types = tuple(map(type, arguments))
        chosen = self._chosen.get(types) or next(
            (each for each in self.candidates if each.takes(types)), None
        )
        if chosen is None:
            raise RhaiError(f"there is no function {self._name}({', '.join(map(type_name, arguments))})")
        self._chosen[types] = chosen
        return chosen
