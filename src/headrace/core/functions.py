"""The functions over a bucket of time, by name, and their options. Routes and history both use them."""

import math
import re
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Final

from headrace.core.calendars import HOUR_US
from headrace.core.reading import numeric_value
from headrace.core.settings import duration_ms

PLAIN: Final = ("avg", "sum", "min", "max", "count", "first", "last", "stddev")
# These look at the sample before a bucket too. `core/holds.py` has their rules.
CARRYING: Final = ("twavg", "integral", "timeInState", "increase", "changes", "coverage")
NO_GAP_LIMIT: Final = 2**61

FN_HELP: Final = f"Some of {', '.join(PLAIN + CARRYING)}, median, and percentiles like p95."
TIMEZONE_HELP: Final = "An IANA zone, such as `Europe/Berlin`, whose days and hours to follow. Default: UTC."
OFFSET_HELP: Final = "How far each start is moved, such as `6h` for shifts that begin at 06:00."
MAX_GAP_HELP: Final = "The longest that a value holds without another sample. Default: no limit."
ROLLOVER_HELP: Final = "For `increase`: the count at which the counter returns to 0, such as 65536."
STATE_HELP: Final = "For `timeInState`: the value whose time is wanted. Default: an object of them all."
UNIT_HELP: Final = "The unit of time of `integral` and `timeInState`. Default: `1h`."

_PERCENTILE: Final = re.compile(r"p(100|\d{1,2}(?:\.\d{1,6})?)", re.ASCII)


@dataclass(frozen=True)
class Functions:
    names: tuple[str, ...]
    ranks: dict[str, Fraction] = field(default_factory=dict)  # of the percentiles, from 0 to 1
    gap_max_us: int = NO_GAP_LIMIT
    rollover: float | None = None
    state: Any = None
    unit_us: int = HOUR_US

    @property
    def carries(self) -> bool:
        return self.has(*CARRYING)

    @property
    def covers_numbers(self) -> bool:
        """Whether only a number covers time, as opposed to any value."""
        return self.has("twavg", "integral", "increase")

    def has(self, *names: str) -> bool:
        return any(name in self.names for name in names)


def parse_functions(
    names: list[str],
    max_gap: str | None = None,
    rollover: float | None = None,
    state: Any = None,
    unit: str | None = None,
) -> Functions:
    """Raises `ValueError`, whose text begins with the name of the parameter."""
    ranks = {}
    for name in names:
        match = _PERCENTILE.fullmatch("p50" if name == "median" else name)
        if match is not None:
            ranks[name] = Fraction(match[1]) / 100
        elif name not in PLAIN + CARRYING:
            raise ValueError(f"fn: {name[:80]!r} is not a function; write {FN_HELP[:-1]}")
    if rollover is not None and not 0 < rollover < math.inf:
        raise ValueError("rollover: it must be a number above zero")
    for option, given, users in (
        ("rollover", rollover, ["increase"]),
        ("state", state, ["timeInState"]),
        ("unit", unit, ["integral", "timeInState"]),
    ):
        if given is not None and not set(users).intersection(names):
            raise ValueError(f"{option}: it applies only to {' and '.join(users)}")
    return Functions(
        tuple(dict.fromkeys(names)),
        ranks,
        _length_us("maxGap", max_gap) if max_gap else NO_GAP_LIMIT,
        rollover,
        state if (number := numeric_value(state)) is None else number,
        _length_us("unit", unit) if unit else HOUR_US,
    )


def _length_us(option: str, text: str) -> int:
    try:
        length_ms = duration_ms(text[:40])
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None
    if not length_ms:
        raise ValueError(f"{option}: it must be 1ms or more")
    return length_ms * 1000
