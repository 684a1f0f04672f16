"""The conditions that an alarm rule tests on one reading."""

from typing import Any, Final

from headrace.core.reading import GOOD, Reading, is_usable, numeric_value, parse_number
from headrace.routes.items.item import Item
from headrace.routes.items.paths import Path
from headrace.routes.items.values import as_text, same_json

_SHOWN_CHARS_MAX: Final = 100


class Undecided(Exception):
    """The reading says nothing about the condition, so the alarm stays as it is."""


class Condition:
    def __init__(self) -> None:
        self.skips_bad_quality = True
        self.shows_value = True

    def holds(self, item: Item, reading: Reading, is_active: bool) -> bool:
        """Raises `Undecided`."""
        raise NotImplementedError

    def describe(self, item: Item, reading: Reading, is_active: bool) -> tuple[str, Any]:
        """Returns the words that follow the value's name in the alarm's message, and the limit concerned."""
        raise NotImplementedError


class Limit:
    """A number, or the key path of one."""

    def __init__(self, given: int | float | str) -> None:
        self._path = Path(given) if isinstance(given, str) else None
        self._number: Any = given

    def of(self, item: Item) -> Any:
        if self._path is None:
            return self._number
        number = parse_number(self._path.first(item))
        if number is None:
            raise Undecided(f"its limit {self._path.text} is missing or no number")
        return number


class Bound:
    """One side of the normal range. `sign` is 1 for the upper, and -1 for the lower."""

    def __init__(self, sign: int, limit: Limit, clear_at: Limit | None, deadband: int | float) -> None:
        self.sign = sign
        self.limit = limit
        self._clear_at = clear_at
        self._deadband: Any = deadband

    def is_passed(self, item: Item, number: Any, is_active: bool) -> bool:
        limit = self.limit.of(item)
        if number > limit if self.sign > 0 else number < limit:
            return True
        clear_at = self.clear_at(item) if is_active else None
        return clear_at is not None and bool(number >= clear_at if self.sign > 0 else number <= clear_at)

    def clear_at(self, item: Item) -> Any:
        if self._clear_at is not None:
            return self._clear_at.of(item)
        return self.limit.of(item) - self.sign * self._deadband if self._deadband else None


class OutOfRange(Condition):
    def __init__(self, bounds: list[Bound]) -> None:
        super().__init__()
        self._bounds = bounds

    def holds(self, item: Item, reading: Reading, is_active: bool) -> bool:
        number = number_in(reading)
        for bound in self._bounds:  # noqa: SIM110 - a generator would cost more than the comparison
            if bound.is_passed(item, number, is_active):
                return True
        return False

    def describe(self, item: Item, reading: Reading, is_active: bool) -> tuple[str, Any]:
        number, clauses = number_in(reading), []
        for bound in self._bounds:
            limit = bound.limit.of(item)
            beyond, within = ("above", "below") if bound.sign > 0 else ("below", "above")
            if bound.is_passed(item, number, False):
                return f"is {shown(number)}, {beyond} {shown(limit)}", limit
            if bound.is_passed(item, number, is_active):
                return f"is {shown(number)}, not {within} {shown(bound.clear_at(item))}", limit
            clauses.append(f"not {beyond} {shown(limit)}")
        return f"is {shown(number)}, {' and '.join(clauses)}", None


class Equality(Condition):
    def __init__(self, wanted: Any, is_negated: bool) -> None:
        super().__init__()
        self._wanted = wanted
        self._is_negated = is_negated

    def holds(self, item: Item, reading: Reading, is_active: bool) -> bool:
        return self._is_equal(reading.value) != self._is_negated

    def describe(self, item: Item, reading: Reading, is_active: bool) -> tuple[str, Any]:
        other = "" if self._is_equal(reading.value) else f", not {shown(self._wanted)}"
        return f"is {shown(reading.value)}{other}", self._wanted

    def _is_equal(self, value: Any) -> bool:
        """Controllers send a flag as true, 1 or "1", so those are all equal."""
        number = numeric_value(value)
        return same_json(value, self._wanted) or (
            number is not None and number == numeric_value(self._wanted)
        )


class BadQuality(Condition):
    def __init__(self) -> None:
        super().__init__()
        self.skips_bad_quality = False

    def holds(self, item: Item, reading: Reading, is_active: bool) -> bool:
        return reading.value is None or not is_usable(reading.quality)

    def describe(self, item: Item, reading: Reading, is_active: bool) -> tuple[str, Any]:
        return "has no value" if reading.value is None else f"has the quality {reading.quality or GOOD}", None


class ScriptVerdict(Condition):
    def __init__(self) -> None:
        super().__init__()
        self.shows_value = False

    def holds(self, item: Item, reading: Reading, is_active: bool) -> bool:
        return reading.value is True

    def describe(self, item: Item, reading: Reading, is_active: bool) -> tuple[str, Any]:
        return f"{'meets' if reading.value else 'does not meet'} the script's condition", None


def number_in(reading: Reading) -> Any:
    value = reading.value
    if isinstance(value, float) and value - value == 0:
        return value
    number = numeric_value(value)
    if number is None:
        raise Undecided(f"{shown(value)} is no number")
    return number


def shown(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else as_text(value)[:_SHOWN_CHARS_MAX]
