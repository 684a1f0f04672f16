"""Functions of numbers. Those of floats take integers too, which Rhai itself refuses."""

import math
import re
from collections.abc import Callable
from typing import Any, Final

from headrace.routes.scripts.rhai.library.builtin import Builtin
from headrace.routes.scripts.rhai.operators import float_quotient
from headrace.routes.scripts.rhai.values import RhaiError, ScriptRun, checked

_NUMBER: Final = (int, float)
_INTEGER_TEXT: Final = re.compile(r"[+-]?[0-9a-zA-Z]{1,256}")


def _whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounding(x), x) if math.isfinite(x) else x


def _half_away_from_zero(x: float) -> int:
    whole = math.trunc(x)
    return whole + int(math.copysign(1, x)) if abs(x - whole) >= 0.5 else whole


def _logarithm(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda x: -math.inf if x == 0 else math.nan if x < 0 else function(x)


_ln: Final = _logarithm(math.log)
_OF_ONE_FLOAT: Final[dict[str, Callable[[float], Any]]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(math, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "ln": _ln,
    "log": _logarithm(math.log10),
    "to_radians": math.radians,
    "to_degrees": math.degrees,
    "floor": _whole(math.floor),
    "ceiling": _whole(math.ceil),
    "round": _whole(_half_away_from_zero),
    "int": _whole(math.trunc),
    "fraction": lambda x: x - math.trunc(x) if math.isfinite(x) else math.nan,
    "is_nan": math.isnan,
    "is_finite": math.isfinite,
    "is_infinite": math.isinf,
    "to_float": float,
}


def _on_floats(name: str, function: Callable[..., Any], arity: int = 1) -> Builtin:
    def call(run: ScriptRun, *numbers: Any) -> Any:
        try:
            return function(*map(float, numbers))
        except ValueError:
            return math.nan
        except OverflowError:
            return math.copysign(math.inf, numbers[0]) if name == "sinh" else math.inf

    return Builtin(name, (_NUMBER,) * arity, call)


def _to_int(run: ScriptRun, number: Any) -> int:
    if not math.isfinite(number):
        raise RhaiError(f"{number} cannot be an integer")
    return checked(int(number))


def _parse_int(run: ScriptRun, text: str, radix: int = 10) -> int:
    digits = text.strip()
    if 2 <= radix <= 36 and _INTEGER_TEXT.fullmatch(digits):
        values = [int(digit, 36) for digit in digits.lstrip("+-")]
        if max(values) < radix:
            return checked(int(digits, radix))
    raise RhaiError(f"{text[:40]!r} is not an integer in base {radix}")


def _parse_float(run: ScriptRun, text: str) -> float:
    try:
        if text.isascii() and "_" not in text:
            return float(text)
    except ValueError:
        pass
    raise RhaiError(f"{text[:40]!r} is not a number")


def _in_base(name: str, code: str) -> Builtin:
    return Builtin(name, (int,), lambda run, n: format(n % 2**64, code))


NUMBERS: Final = (
    *(_on_floats(name, function) for name, function in _OF_ONE_FLOAT.items()),
    _on_floats("atan", math.atan2, 2),
    _on_floats("hypot", math.hypot, 2),
    _on_floats("log", lambda x, base: float_quotient(_ln(x), _ln(base)), 2),
    Builtin("PI", (), lambda run: math.pi),
    Builtin("E", (), lambda run: math.e),
    Builtin("abs", (int,), lambda run, n: checked(abs(n))),
    _on_floats("abs", abs),
    Builtin("min", (int, int), lambda run, a, b: min(a, b)),
    Builtin("max", (int, int), lambda run, a, b: max(a, b)),
    _on_floats("min", min, 2),
    _on_floats("max", max, 2),
    Builtin("sign", (_NUMBER,), lambda run, n: (n > 0) - (n < 0)),
    Builtin("is_zero", (_NUMBER,), lambda run, n: n == 0),
    Builtin("is_odd", (int,), lambda run, n: n % 2 == 1),
    Builtin("is_even", (int,), lambda run, n: n % 2 == 0),
    Builtin("to_int", (_NUMBER,), _to_int),
    _in_base("to_hex", "x"),
    _in_base("to_octal", "o"),
    _in_base("to_binary", "b"),
    Builtin("parse_int", (str,), _parse_int),
    Builtin("parse_int", (str, int), _parse_int),
    Builtin("parse_float", (str,), _parse_float),
)
