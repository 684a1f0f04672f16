"""Which columns hold a quality. A column named so may instead be a measurement, such as link quality."""

import re

from headrace.cli.recordings import names
from headrace.cli.recordings.options import NO_COLUMN, ReadOptions, RecordingError
from headrace.cli.recordings.roles import Cells, named
from headrace.core.reading import GOOD, UNCERTAIN, parse_number, quality_of

_SEVERITY = re.compile(r"good|bad|uncertain|stale|questionable", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,8}", re.IGNORECASE)
_OPC_DA_CODES = frozenset(
    [*range(0, 33, 4), 64, 68, 80, 81, 82, 84, 85, 86, 88, *range(192, 196), *range(216, 220)]
)
_OPC_DA_GOOD = 192
_SPARKPLUG_STALE = 500


def row_quality_column(columns: Cells, options: ReadOptions) -> str | None:
    if options.quality_column == NO_COLUMN:
        return None
    if options.quality_column is not None:
        return named(list(columns), options.quality_column, "--quality-column")
    found = [name for name in columns if names.names_quality(name) and _are_qualities(columns[name])]
    if not found and any(map(names.names_values, columns)):
        statuses = (name for name in columns if names.names_status(name) and columns[name])
        found = [name for name in statuses if all(map(_SEVERITY.match, columns[name]))]
    return found[0] if found and len(columns) > 1 else None


def own_quality_columns(columns: Cells) -> dict[str, str]:
    """For each column that has one, such as `flow`, the column of its quality, such as `flow quality`."""
    pairs = ((names.without_quality(name), name) for name in columns)
    return {signal: name for signal, name in pairs if signal in columns and _are_qualities(columns[name])}


def refuse_unknown_codes(columns: Cells) -> None:
    """Beside a row's one value, a column called quality is hardly a measurement."""
    for name in filter(names.names_quality, columns):
        raise RecordingError(
            f"the column {name!r} holds no qualities that are known, such as Good, Bad or OPC's 192 and 0; "
            f"write those, or pass --quality-column {NO_COLUMN} to read it as a signal"
        )


class QualityColumn:
    """Call `check` on every cell before `read`, since 0 is bad in OPC DA but good in OPC UA."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._is_opc_ua = names.names_status(name)

    def check(self, cell: object) -> None:
        self._is_opc_ua |= _is_opc_ua(_code(cell))

    def read(self, cell: object) -> str:
        code = _code(cell)
        if code == 0 and self._is_opc_ua:
            return GOOD
        return quality_of(cell if code is None else code)


def _code(cell: object) -> int | float | None:
    return int(cell, 16) if isinstance(cell, str) and _HEXADECIMAL.fullmatch(cell) else parse_number(cell)


def _is_opc_ua(code: int | float | None) -> bool:
    return code is not None and abs(code) > 0xFFFF


def _are_qualities(cells: list[str]) -> bool:
    numbers = [code for code in map(_code, cells) if code is not None]
    words = [cell for cell in cells if _code(cell) is None]
    known = [
        code for code in numbers if code in _OPC_DA_CODES or code == _SPARKPLUG_STALE or _is_opc_ua(code)
    ]
    codes = set(known)
    # Vendors add codes of their own, but most readings are good.
    if len(known) < len(numbers) and 2 * numbers.count(_OPC_DA_GOOD) <= len(numbers):
        return False
    if codes and codes.isdisjoint((0, _OPC_DA_GOOD)) and not any(map(_is_opc_ua, codes)):
        return False
    return not words or any(_SEVERITY.match(word) or quality_of(word) != UNCERTAIN for word in words)
