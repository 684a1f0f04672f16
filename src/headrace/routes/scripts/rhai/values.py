"""Rhai's values as Python holds them, and the budget of one run.

`()` is None, an array is a list and a map is a dict. Rhai copies a value whenever it is assigned or
passed. Here the copy is put off until something is changed: a container may be changed in place only
while the run *owns* it, which means that a single variable leads to it.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final

import msgspec

from headrace.routes.scripts.script import DEPTH_MAX, LimitError, Limits

INTEGER_MIN: Final = -(2**63)
INTEGER_MAX: Final = 2**63 - 1
CALL_DEPTH_MAX: Final = 64
SCANNED_PER_STEP: Final = 64  # characters or elements that Python's own C code passes over

_EPSILON: Final = 2.0**-52
_CONTAINER_BYTES: Final = 64
ELEMENT_BYTES: Final = 16


class Char(str):
    __slots__ = ()


class Function:
    def __init__(self, arity: int, call: Callable[..., Any]) -> None:
        self.arity = arity
        self.call = call


class RhaiError(Exception):
    """A run-time error, or a `throw`: what `try` can catch."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.caught: Any = {"message": cause}
        self.where = ""


class ScriptRun:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._steps_left = limits.steps
        self.depth = 0
        self._bytes_left = limits.memory_bytes
        self.owned: dict[int, Any] = {}  # by id; holding the container keeps that id from being reused

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise LimitError(f"stopped after {self._limits.steps} steps")

    def allocate(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise LimitError(f"stopped at the memory limit of {self._limits.memory_bytes} bytes")

    def made(self, value: Any) -> Any:
        """Count a new value, though not what it holds, against the memory limit."""
        if isinstance(value, str):
            self.allocate(len(value) if value.isascii() else 4 * len(value))
        elif isinstance(value, list):
            self.allocate(_CONTAINER_BYTES + ELEMENT_BYTES * len(value))
        elif isinstance(value, dict):
            self.allocate(_CONTAINER_BYTES * (2 + len(value)))
        return value

    def own(self, value: Any) -> Any:
        """Returns a value that may be changed in place: `value` if the run owns it, or else a copy."""
        if id(value) not in self.owned and isinstance(value, list | dict):
            value = self.made(value).copy()
            self.owned[id(value)] = value
        return value

    def share(self, value: Any) -> Any:
        """Gives up ownership, because `value` is about to get a second reference."""
        if self.owned.pop(id(value), None) is not None:
            self.spend(len(value) // 8)
            for item in value.values() if isinstance(value, dict) else value:
                if id(item) in self.owned:
                    self.share(item)
        return value


_TYPE_NAMES: Final[dict[type, str]] = {
    type(None): "()",
    bool: "bool",
    int: "i64",
    float: "f64",
    str: "string",
    Char: "char",
    list: "array",
    dict: "map",
    range: "range",
    Function: "Fn",
}


def type_name(value: object) -> str:
    return _TYPE_NAMES[type(value)]


def checked(integer: int) -> int:
    if not INTEGER_MIN <= integer <= INTEGER_MAX:
        raise RhaiError("integer overflow")
    return integer


def truth(value: object) -> bool:
    if value is True or value is False:
        return value
    raise RhaiError(f"expected true or false, found {type_name(value)}")


def order(run: ScriptRun, left: Any, right: Any) -> int | None:
    """-1, 0 or 1, or None for values that have no order. Floats a rounding error apart are equal."""
    kind, other = type(left), type(right)
    if kind is float or other is float:
        if kind not in (int, float) or other not in (int, float):
            return None
        left, right = float(left), float(right)
        scale = max(abs(left), abs(right)) if abs(left * right) > 0 else 1.0
        if left == right or abs(left - right) / scale <= _EPSILON:
            return 0
        return -1 if left < right else 1 if left > right else None
    if isinstance(left, str) and isinstance(right, str):
        if len(left) > SCANNED_PER_STEP:
            run.spend(len(left) // SCANNED_PER_STEP)
    elif kind is not other or kind not in (int, bool):
        return None
    return -1 if left < right else int(left > right)


def equal(run: ScriptRun, left: Any, right: Any, depth: int = 0) -> bool:
    kind = type(left)
    if kind is list or kind is dict:
        if type(right) is not kind or len(left) != len(right):
            return False
        _check_depth(depth)
        run.spend(len(left))
        if kind is list:
            return all(equal(run, a, b, depth + 1) for a, b in zip(left, right, strict=True))
        return all(key in right and equal(run, item, right[key], depth + 1) for key, item in left.items())
    if left is None or kind is range:
        return bool(left == right)
    return order(run, left, right) == 0


def _check_depth(depth: int) -> None:
    if depth >= DEPTH_MAX:
        raise LimitError(f"a value is nested more than {DEPTH_MAX} deep")


def text(run: ScriptRun, value: Any) -> str:
    """What `to_string` gives."""
    if isinstance(value, str):
        return str(value)
    return "" if value is None else shown(run, value)


def shown(run: ScriptRun, value: Any, as_json: bool = False, depth: int = 0) -> str:
    """What `to_debug` gives, or `to_json`."""
    run.spend(1)
    _check_depth(depth)
    comma, colon, brace = (",", ":", "{") if as_json else (", ", ": ", "#{")
    if isinstance(value, list):
        result = f"[{comma.join([shown(run, item, as_json, depth + 1) for item in value])}]"
    elif isinstance(value, dict):
        entries = [
            shown(run, key) + colon + shown(run, value[key], as_json, depth + 1) for key in sorted(value)
        ]
        result = f"{brace}{comma.join(entries)}}}"
    elif isinstance(value, str):
        quoted = isinstance(value, Char) and not as_json
        result = f"'{value}'" if quoted else msgspec.json.encode(str(value)).decode()
    elif isinstance(value, float):
        result = _float_text(value)
    elif isinstance(value, int):
        result = str(value).lower()
    elif isinstance(value, range):
        result = f"{value.start}..{value.stop}"
    else:
        result = "null" if as_json else type_name(value)
    run.made(result)
    return result


def _float_text(number: float) -> str:
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else str(number)
    if number == 0:
        return "0.0"
    digits = Decimal(repr(number)).normalize()
    if not 1e-13 <= abs(number) <= 1e13:
        return f"{digits:e}".replace("+", "")
    return f"{digits:f}.0" if number.is_integer() else f"{digits:f}"
