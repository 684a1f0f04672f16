"""Rhai's operators: integers are checked at 64 bits, and floats never fail."""

import math
import operator
from collections.abc import Callable
from typing import Any, Final

from headrace.routes.scripts.rhai.values import (
    SCANNED_PER_STEP,
    Char,
    RhaiError,
    ScriptRun,
    checked,
    equal,
    order,
    text,
    truth,
    type_name,
)

Operator = Callable[[ScriptRun, Any, Any], Any]


def _undefined(symbol: str, *operands: Any) -> RhaiError:
    return RhaiError(f"`{symbol}` is not defined for {' and '.join(map(type_name, operands))}")


def _quotient(left: int, right: int) -> int:
    if right == 0:
        raise RhaiError("division by zero")
    magnitude = abs(left) // abs(right)
    return magnitude if (left < 0) == (right < 0) else -magnitude


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise RhaiError("an integer cannot be raised to a negative power")
    if exponent > 64 and abs(base) > 1:
        raise RhaiError("integer overflow")
    return int(base**exponent)


def _shift_left(bits: int, places: int) -> int:
    if places < 0:
        return bits >> min(-places, 63)
    return ((bits << min(places, 64)) + 2**63) % 2**64 - 2**63


def float_quotient(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _float_remainder(left: float, right: float) -> float:
    return math.fmod(left, right) if right and math.isfinite(left) else math.nan


def _float_power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def _arithmetic(
    symbol: str,
    on_integers: Callable[[int, int], int],
    on_floats: Callable[[float, float], float] | None = None,
    otherwise: Operator | None = None,
) -> Operator:
    def apply(run: ScriptRun, left: Any, right: Any) -> Any:
        kind, other = type(left), type(right)
        if kind is int and other is int:
            return checked(on_integers(left, right))
        if (kind is float or kind is int) and (other is float or other is int) and on_floats is not None:
            return on_floats(float(left), float(right))
        result = None if otherwise is None else otherwise(run, left, right)
        if result is None:
            raise _undefined(symbol, left, right)
        return result

    return apply


def _joined(run: ScriptRun, left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return run.made(text(run, left) + text(run, right))
    if isinstance(left, list) and isinstance(right, list):
        return run.made(left + right)
    return run.made(left | right) if isinstance(left, dict) and isinstance(right, dict) else None


def _without(run: ScriptRun, left: Any, right: Any) -> Any:
    if type(left) is str and isinstance(right, str):
        run.spend(len(left) // SCANNED_PER_STEP)
        return run.made(left.replace(right, ""))
    return None


def _bitwise(symbol: str, combine: Callable[[Any, Any], Any]) -> Operator:
    def on_booleans(run: ScriptRun, left: Any, right: Any) -> Any:
        return combine(left, right) if type(left) is bool and type(right) is bool else None

    return _arithmetic(symbol, combine, otherwise=on_booleans)


def _comparison(*outcomes: int) -> Operator:
    return lambda run, left, right: order(run, left, right) in outcomes


def _range(symbol: str, past_the_end: int) -> Operator:
    def apply(run: ScriptRun, left: Any, right: Any) -> range:
        if type(left) is not int or type(right) is not int:
            raise _undefined(symbol, left, right)
        return range(left, right + past_the_end)

    return apply


def is_in(run: ScriptRun, item: Any, container: Any) -> bool:
    if isinstance(container, list):
        return index_of(run, container, item) >= 0
    if isinstance(container, str) and isinstance(item, str):
        run.spend(len(container) // SCANNED_PER_STEP)
        return item in container
    if (type(container), type(item)) in ((dict, str), (range, int)):
        return item in container
    raise _undefined("in", item, container)


def index_of(run: ScriptRun, items: list[Any], wanted: Any, start: int = 0) -> int:
    for index in range(start, len(items)):
        run.spend(1)
        if equal(run, items[index], wanted):
            return index
    return -1


BINARY: Final[dict[str, Operator]] = {
    "+": _arithmetic("+", operator.add, operator.add, _joined),
    "-": _arithmetic("-", operator.sub, operator.sub, _without),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, float_quotient),
    "%": _arithmetic("%", lambda left, right: left - right * _quotient(left, right), _float_remainder),
    "**": _arithmetic("**", _integer_power, _float_power),
    "<<": _arithmetic("<<", _shift_left),
    ">>": _arithmetic(">>", lambda bits, places: _shift_left(bits, -places)),
    "&": _bitwise("&", operator.and_),
    "|": _bitwise("|", operator.or_),
    "^": _bitwise("^", operator.xor),
    "==": equal,
    "!=": lambda run, left, right: not equal(run, left, right),
    "<": _comparison(-1),
    "<=": _comparison(-1, 0),
    ">": _comparison(1),
    ">=": _comparison(0, 1),
    "..": _range("..", 0),
    "..=": _range("..=", 1),
    "in": is_in,
    "!in": lambda run, item, container: not is_in(run, item, container),
}


def unary(symbol: str, value: Any) -> Any:
    if symbol == "!":
        return not truth(value)
    if type(value) not in (int, float):
        raise _undefined(symbol, value)
    if symbol == "+":
        return value
    return checked(-value) if type(value) is int else -value


def position(container: Any, key: Any) -> Any:
    """The key, or the index from the start, that `container[key]` means."""
    if type(container) is dict and type(key) is str:
        return key
    if type(container) in (list, str) and type(key) is int:
        if not -len(container) <= key < len(container):
            raise RhaiError(
                f"index {key} is outside the {type_name(container)}, whose length is {len(container)}"
            )
        return key
    if type(key) is str:
        raise RhaiError(f"{type_name(container)} has no property `{key[:80]}`")
    raise RhaiError(f"{type_name(container)} cannot be indexed by this {type_name(key)}")


def element(run: ScriptRun, container: Any, key: Any) -> Any:
    """`container[key]`. An integer's elements are its bits."""
    if type(container) is int and type(key) is int and -64 <= key < 64:
        return bool(container >> key % 64 & 1)
    if type(key) is range and 0 <= key.start <= key.stop:
        if type(container) is str:
            return run.made(container[key.start : key.stop])
        if type(container) is int and key.start < 64:
            mask = (1 << min(key.stop, 64) - key.start) - 1
            return _shift_left(container >> key.start & mask, 0)
    key = position(container, key)
    if type(container) is dict:
        return container.get(key)
    return Char(container[key]) if type(container) is str else container[key]
