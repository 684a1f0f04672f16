"""What the cells of a table's column mean. `1,234` alone does not say, so a column is read whole."""

import math
import re
import unicodedata
from typing import NamedTuple

from headrace.cli.recordings.options import DecimalMark
from headrace.core.reading import is_usable, parse_number

_MISSING = frozenset(
    {"", "-", "--", "---", "–", "—", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "\\n"}
    | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")}
)
_SPREADSHEET_ERROR = re.compile(r"#(n/a|nv|[a-z/0]+[!?])")
# What historians and home automation write in place of a value. Such words are never a state.
_NO_VALUE = frozenset(
    {"i/o timeout", "unavailable", "no data", "bad input", "comm fail", "calc failed", "pt created",
     "scan off", "intf shut", "not connect", "over range", "under range"}
)  # fmt: skip
_BOOLEANS = {"true": True, "false": False, "wahr": True, "falsch": False, "vrai": True, "faux": False}

_SIGNED = re.compile(r"\((?P<bracketed>.+)\)|(?P<trailed>.*\d)-|(?P<sign>[+-]?)(?P<digits>.+)")
_WITH_UNIT = re.compile(r"(.*\d)(?: ?([%‰°]\D{0,8})| ([^\W\d][\w/°·]{0,8}))")


def _spelling(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d{{1,300}}|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}}){{1,20}}"
    return re.compile(rf"(?=[{mark}]?\d)({whole})?([{mark}]\d*)?([eE][+-]?\d{{1,4}})?", re.ASCII)


_SPELLINGS: dict[DecimalMark, re.Pattern[str]] = {
    "point": _spelling(".", ", '’"),
    "comma": _spelling(",", ". '’"),
}


class Number(NamedTuple):
    """A cell's value under each decimal mark, or None where that mark cannot spell it."""

    point: int | float | None
    comma: int | float | None
    unit: str


def is_missing(text: str) -> bool:
    lowered = text.lower()
    return lowered in _MISSING or _SPREADSHEET_ERROR.fullmatch(lowered) is not None


def is_label(text: str) -> bool:
    return not is_missing(text) and text.lower() not in _BOOLEANS and read_number(text) is None


def read_number(text: str) -> Number | None:
    if len(text) > 400:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    unit = ""
    if not text[-1:].isdigit() and (match := _WITH_UNIT.fullmatch(text)):
        text, unit = match[1], match[2] or match[3]
    signed = _SIGNED.fullmatch(text)
    if signed is None:
        return None
    digits = signed["digits"] or signed["bracketed"] or signed["trailed"]
    sign = 1 if signed["sign"] in ("", "+") else -1
    point, comma = _read_digits(digits, sign, "point"), _read_digits(digits, sign, "comma")
    return None if point is None and comma is None else Number(point, comma, unit)


def _read_digits(digits: str, sign: int, mark: DecimalMark) -> int | float | None:
    match = _SPELLINGS[mark].fullmatch(digits)
    if match is None:
        return None
    whole, fraction, exponent = match.groups("")
    if not whole.isdigit():
        if exponent and whole:
            return None
        whole = "".join(filter(str.isdigit, whole))
    if not fraction and not exponent:
        return sign * int(whole)
    number = float(f"0{whole}.{fraction[1:]}0{exponent}")
    return sign * number if math.isfinite(number) else None


class RecordingColumn:
    """Call `check` on every cell before `read`. If `doubt` is then set, also set the decimal `mark`."""

    def __init__(self) -> None:
        self.marks_seen: set[DecimalMark] = set()
        self.mark: DecimalMark = "point"
        self.doubt: tuple[int, str] | None = None  # the first cell that each mark reads differently
        self.first_text: tuple[int, str] | None = None
        self.numbers = 0
        self.texts = 0
        self.failures = 0  # the texts that say that there is no value
        self.missing = 0  # cells that say so, such as NaN; empty ones are not counted
        self.units: set[str] = set()

    @property
    def is_numeric(self) -> bool:
        return self.numbers > 0 and self.numbers >= self.texts - self.failures and len(self.units - {""}) <= 1

    def check(self, text: str, line: int) -> None:
        number = read_number(text)
        if number is not None:
            self.numbers += 1
            if len(self.units) < 3:
                self.units.add(number.unit)
            if number.point is None or number.comma is None:
                self.marks_seen.add("comma" if number.point is None else "point")
            elif number.point != number.comma:
                self.doubt = self.doubt or (line, text)
        elif is_missing(text):
            self.missing += bool(text)
        elif text.lower() not in _BOOLEANS:
            self._count_text(text, line)

    def check_typed(self, value: object, line: int) -> None:
        if parse_number(value) is not None:
            self.numbers += 1
        elif isinstance(value, str):
            self._count_text(value, line)

    def is_failure(self, value: object) -> bool:
        """Whether a value that was read stands where a measurement should, as `I/O Timeout` among numbers."""
        if not isinstance(value, str):
            return False
        return value.lower() in _NO_VALUE or (self.is_numeric and parse_number(value) is None)

    def _count_text(self, text: str, line: int) -> None:
        self.texts += 1
        self.failures += text.lower() in _NO_VALUE or not is_usable(text)
        self.first_text = self.first_text or (line, text)

    def read(self, text: str) -> object:
        """None for a cell without a reading."""
        if self.is_numeric and (number := read_number(text)) is not None:
            if number.point is None or number.comma is None:
                return number.comma if number.point is None else number.point
            return number.point if self.mark == "point" else number.comma
        is_word = text.lower() in ("none", "na") and not self.is_numeric and self.texts > 0  # "alarm: None"
        if is_missing(text) and not is_word:
            return None
        return _BOOLEANS.get(text.lower(), text)
