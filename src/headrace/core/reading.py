"""What a reading is: its quality, its value as a number, and when it becomes the current value.

Routes, twins, history, replay and Sparkplug all take these rules from here. docs/readings.md states them.
Times are microseconds since the Unix epoch.
"""

import re
from typing import Any, Final

from mypy_extensions import i64, mypyc_attr

GOOD: Final = "GOOD"
UNCERTAIN: Final = "UNCERTAIN"
BAD: Final = "BAD"
STALE: Final = "STALE"
QUALITIES: Final = (GOOD, UNCERTAIN, STALE, BAD)  # from best to worst

# How far two clocks that both work may differ, with the time that a message spends on its way.
CLOCK_TOLERANCE_US: Final = 5_000_000

NO_NANOS: Final = -1  # a time that is given to the microsecond at most

_INTEGER: Final = re.compile(r"[+-]?\d{1,300}", re.ASCII)
_DECIMAL: Final = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_GOOD_WORDS: Final = frozenset({"", "OK", "TRUE", "VALID", "NORMAL"})
_NO_FAULT: Final = re.compile(r"NO.?(?:ERR(?:OR)?|FAULT|FAILURE)S?")
_BAD_WORDS: Final = re.compile(
    r"BAD|FALSE|INVALID|ERR|FAIL|(?<!DE)FAULT|TIME.?OUT|TIMED.?OUT|OFFLINE|DISCONNECT|UNAVAILABLE|MISSING"
    r"|NOT?.?(?:OK|GOOD|VALID|CONNECT|AVAILABLE|DATA|VALUE|SIGNAL|COMM|RESPON)|OUT.?OF.?SERVICE"
)
_HEXADECIMAL: Final = re.compile(r"0X[0-9A-F]{1,8}")
_OPC_UA_GOOD: Final = "0X00000000"
_SPARKPLUG_STALE: Final = 500


@mypyc_attr(acyclic=True)
class Reading:
    """One value of one signal, on its way to a twin."""

    def __init__(self, signal: str, value: Any, observed_us: int, quality: str | None) -> None:
        self.signal = signal
        self.value = value  # None where only the quality is known
        self.observed_us = observed_us
        self.quality = quality  # None where the source gave none
        self.unit = ""
        self.dataset_id = ""  # empty for the plain series
        self.arrived_us = 0  # when the broker took its message; 0 is now
        self.history_only = False
        self.current_only = False
        self.replaces = False  # whether it replaces the series' history at the same time
        self.nanos = NO_NANOS  # after `observed_us`; if set, it replaces only a sample with the same

    def displaces(self, earlier: "Reading") -> bool:
        """Whether it replaces `earlier`, which is of the same series and microsecond."""
        return self.replaces and self.nanos in (NO_NANOS, max(earlier.nanos, 0))

    def extras(self) -> dict[str, Any]:
        members = {"unitCode": self.unit, "datasetId": self.dataset_id}
        return {name: text for name, text in members.items() if text}


def quality_of(given: Any) -> str:
    """GOOD, UNCERTAIN, BAD or STALE, however the source spelt it. A reading with no quality is good."""
    if given is None or given == GOOD:
        return GOOD
    code = parse_number(given)
    if code is not None:
        return _quality_of_code(int(code))
    text = str(given).strip().upper()
    if _HEXADECIMAL.fullmatch(text):
        return GOOD if text == _OPC_UA_GOOD else _quality_of_code(int(text, 16))
    if text.startswith(GOOD) or text in _GOOD_WORDS or _NO_FAULT.fullmatch(text):
        return GOOD
    if text.startswith(UNCERTAIN):
        return UNCERTAIN
    if STALE in text:
        return STALE
    return BAD if _BAD_WORDS.search(text) else UNCERTAIN


def _quality_of_code(code: int) -> str:
    """OPC UA keeps the severity in the top two of 32 bits, and OPC DA in the top two of the low byte."""
    if code == _SPARKPLUG_STALE:
        return STALE
    if code < 0 or code > 0xFFFF:
        return (GOOD, UNCERTAIN, BAD, BAD)[code >> 30 & 3]
    return (BAD, UNCERTAIN, BAD, GOOD)[code >> 6 & 3]


def quality_with_value(value: Any, quality: str | None) -> str | None:
    """A reading whose value is missing is BAD, unless its source gave a quality other than GOOD."""
    return BAD if value is None and (quality is None or quality == GOOD) else quality


def worse(one: str, other: str) -> str:
    return one if QUALITIES.index(one) >= QUALITIES.index(other) else other


def is_usable(quality: Any) -> bool:
    """Whether a reading of this quality counts in an aggregate."""
    kind = quality_of(quality)
    return kind != BAD and kind != STALE


def parse_number(value: Any) -> int | float | None:
    """A finite number, or text that spells one. Integers stay exact. A boolean is neither."""
    if isinstance(value, str):
        if _INTEGER.fullmatch(value):
            return int(value)
        value = float(value) if _DECIMAL.fullmatch(value) else None
    if isinstance(value, float):
        return value if value - value == 0 else None  # false for infinity and NaN
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def numeric_value(value: Any) -> int | float | None:
    """What a value counts as in an aggregate. A boolean is 0 or 1, so its mean is a share."""
    return int(value) if isinstance(value, bool) else parse_number(value)


def clock_time_us(clock_ms: i64) -> i64:
    """Compiled, it multiplies machine integers. A product of `int`s this large would make three objects."""
    return clock_ms * 1000


def is_ahead(observed_us: int, arrived_us: int) -> bool:
    """Whether a reading is dated so far after its arrival that its source's clock must be wrong."""
    return observed_us > arrived_us + CLOCK_TOLERANCE_US


def rank(observed_us: int, arrived_us: int) -> int:
    """A reading replaces the current value unless it was observed before that value's rank.

    The rank is never after the arrival, so a time in the future shields no value from later readings.
    """
    if is_ahead(observed_us, arrived_us):
        return arrived_us - CLOCK_TOLERANCE_US  # so that a reading which was already on its way wins too
    return min(observed_us, arrived_us)
