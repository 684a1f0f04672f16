"""Whether a file is long, with one reading to a row, and if so which columns name the series.

In a long file the times repeat or start over, and a column of names tells those rows apart.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from headrace.cli.recordings import names
from headrace.cli.recordings.options import NO_COLUMN, ReadOptions, RecordingError
from headrace.cli.recordings.roles import Cells, named, time_text
from headrace.cli.recordings.source import RawRecord
from headrace.cli.recordings.times import TimeReader, shape_of
from headrace.cli.recordings.values import is_label

_ROWS_MAX = 50_000
_ROWS_OF_ONE_NAME_MAX = 200  # in a row, so that a file that is sorted by name shows all its names
_CANDIDATES_MAX = 12
_ROWS_TO_DOUBT_MIN = 12


@dataclass(frozen=True)
class SeriesColumns:
    keys: tuple[str, ...] = ()  # their cells, joined by dots, name the row's series; none in a wide file
    value: str | None = None  # the column whose readings bear that very name
    unused: tuple[str, ...] = ()  # they only describe a series


class _TimedRow(NamedTuple):
    time_us: int
    cells: dict[str, str]


class _Disorder(NamedTuple):
    """How far the rows are from being time-ordered series, if some columns are taken as the series' name."""

    repeats: int
    reversals: int
    series: int


def find_series(
    records: Iterable[RawRecord], columns: Cells, time: tuple[str, ...], options: ReadOptions
) -> SeriesColumns:
    """`columns` are sampled, and are those that hold neither the time nor a quality."""
    value = next(filter(names.names_values, sorted(columns, key=lambda name: name.lower() != "value")), None)
    if options.signal_column == NO_COLUMN:
        return SeriesColumns()
    if options.signal_column is not None:
        is_one = names.find(list(columns), options.signal_column) is not None
        wanted = [options.signal_column] if is_one else options.signal_column.split(",")
        return SeriesColumns(tuple(named(list(columns), each, "--signal-column") for each in wanted), value)
    declared = [name for name in columns if value and names.names_signals(name)][:1]
    candidates = [
        name for name in columns if name not in (value, *declared) and _could_name(name, columns[name])
    ]
    if not candidates or len(columns) < 2:
        return SeriesColumns(tuple(declared), value)
    candidates = sorted(candidates, key=lambda name: not names.names_sources(name))[:_CANDIDATES_MAX]
    rows = _sample(records, time, [*declared, *candidates], list(columns)[:100], options)
    keys = _keys_by_shape(
        rows, declared + _keys_by_name(rows, candidates, bool(value) and not declared), candidates
    )
    rest = [name for name in columns if name not in keys]
    if not keys or not rest:
        _refuse_if_ambiguous(rows, list(columns), candidates)
        return SeriesColumns()
    if keys == declared:
        return SeriesColumns(tuple(keys), value)
    if (
        value is None
        and len(measured := [name for name in rest if columns[name] and name not in candidates]) == 1
    ):
        value = measured[0]
    unused = [name for name in rest if value and name != value and _describes(rows, keys, name)]
    return SeriesColumns(tuple(name for name in columns if name in keys), value, tuple(unused))


def _could_name(name: str, cells: list[str]) -> bool:
    if names.names_numbered_sources(name):
        return all(cell.isdecimal() or is_label(cell) for cell in cells)
    return 2 * sum(is_label(cell) and shape_of(cell) is None for cell in cells) > len(cells) or not cells


def _sample(
    records: Iterable[RawRecord],
    time: tuple[str, ...],
    watched: list[str],
    kept: list[str],
    options: ReadOptions,
) -> list[_TimedRow]:
    times = TimeReader(options)
    found: list[tuple[str, dict[str, str]]] = []
    previous: list[object] = []
    streak = 0
    for record in records:
        labels = [record.cells.get(name) for name in watched]
        previous, streak = labels, streak + 1 if labels == previous else 1
        if streak <= _ROWS_OF_ONE_NAME_MAX and times.check(text := time_text(record, time), record.line):
            cells = {name: record.cells.get(name) for name in (*watched, *kept)}
            found.append((text, {name: "" if cell is None else str(cell) for name, cell in cells.items()}))
            if len(found) == _ROWS_MAX:
                break
    rows = []
    for text, texts in found:
        with contextlib.suppress(RecordingError):  # the survey reports it, with its line
            rows.append(_TimedRow(times.read(text), texts))
    return rows


def _keys_by_name(rows: list[_TimedRow], candidates: list[str], has_value: bool) -> list[str]:
    """Finds key columns by their headings, for files whose times do not repeat, as with one sensor."""
    keys: list[str] = []
    for name in filter(names.names_sources, candidates):
        before, after = _disorder(rows, keys).series, _disorder(rows, [*keys, name]).series
        is_filled = all(row.cells[name] for row in rows)
        if is_filled and (before < after <= len(rows) / 2 or (has_value and names.names_quantities(name))):
            keys.append(name)
            has_value = False
    return keys


def _keys_by_shape(rows: list[_TimedRow], known: list[str], candidates: list[str]) -> list[str]:
    keys = list(known)
    first = now = _disorder(rows, keys)
    while now.repeats or now.reversals:
        tried = {name: _disorder(rows, [*keys, name]) for name in candidates if name not in keys}
        telling = [name for name in tried if _tells_apart(rows, keys, name, now, tried[name])]
        if not telling:
            break
        keys.append(min(telling, key=tried.__getitem__))
        now = tried[keys[-1]]
    # A logger that is faster than its clock repeats times too, but no column accounts for them all.
    return keys if 4 * now.repeats <= first.repeats or 20 * now.repeats <= len(rows) else known


def _tells_apart(
    rows: list[_TimedRow], keys: list[str], name: str, before: _Disorder, after: _Disorder
) -> bool:
    if 2 * after.series > len(rows) and 2 * before.repeats < len(rows):
        return False  # these are free-text remarks, which do not recur as names do
    changes = _changes(rows, keys, name)
    repeats, reversals = before.repeats - after.repeats, before.reversals - after.reversals
    if 4 * repeats >= changes and 20 * repeats >= len(rows):
        return True
    return reversals > 0 and 2 * reversals >= changes and 4 * after.reversals <= before.reversals


def _disorder(rows: list[_TimedRow], keys: list[str]) -> _Disorder:
    seen = set()
    latest: dict[tuple[str, ...], int] = {}
    forward = back = 0
    for time_us, cells in rows:
        series = tuple(cells[key] for key in keys)
        seen.add((series, time_us))
        forward += time_us > latest.get(series, time_us)
        back += time_us < latest.get(series, time_us)
        latest[series] = time_us
    return _Disorder(len(rows) - len(seen), min(forward, back), len(latest))


def _changes(rows: list[_TimedRow], keys: list[str], name: str) -> int:
    """How often a column's cell differs from that in the row before it of the same series."""
    latest: dict[tuple[str, ...], str] = {}
    changes = 0
    for _, cells in rows:
        series = tuple(cells[key] for key in keys)
        changes += latest.get(series, cells[name]) != cells[name]
        latest[series] = cells[name]
    return changes


def _describes(rows: list[_TimedRow], keys: list[str], name: str) -> bool:
    return bool(rows) and name in rows[0].cells and not _changes(rows, keys, name)


def _refuse_if_ambiguous(rows: list[_TimedRow], columns: list[str], candidates: list[str]) -> None:
    """Refuses an ambiguous file: alternating names before one column of values, with no time in common."""
    if len(columns) != 2 or candidates != columns[:1] or len(rows) < _ROWS_TO_DOUBT_MIN:
        return
    if 3 * _changes(rows, [], columns[0]) >= len(rows) >= 3 * _disorder(rows, candidates).series:
        raise RecordingError(
            f"the column {columns[0]!r} could name each row's signal, or be a signal itself; "
            f"pass --signal-column {columns[0]!r} or --signal-column {NO_COLUMN}"
        )
