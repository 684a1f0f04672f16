"""Which columns hold the time."""

import re
from collections import Counter
from dataclasses import dataclass

from headrace.cli.recordings import names
from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.source import RawRecord
from headrace.cli.recordings.times import Shape, has_zone, is_unix_time, shape_of

Cells = dict[str, list[str]]  # for each column, its cells in a sample of rows, without the empty ones

_MIDNIGHT = re.compile(r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM)$", re.IGNORECASE)
_LIKE_A_CLOCK = re.compile(r"\D{0,8}\d\d? ?[:h] ?\d\d")


@dataclass(frozen=True)
class Roles:
    """Its `repr` is part of a recording's fingerprint, which servers remember."""

    time: tuple[str, ...]  # several columns where the date, the clock or the zone stand apart
    signal: str | None
    quality: str | None


def cells_by_column(sample: list[RawRecord]) -> Cells:
    columns: Cells = {}
    for record in sample:
        for name, cell in record.cells.items():
            texts = columns.setdefault(name, [])
            if cell is not None and cell != "":
                texts.append(str(cell))
    return columns


def time_columns(columns: Cells, options: ReadOptions) -> tuple[str, ...]:
    shapes = {name: _usual_shape(cells) for name, cells in columns.items() if cells}
    if options.time_column is not None:
        chosen = named(list(columns), options.time_column, "--time-column")
    else:
        chosen = _likeliest_time(columns, shapes)
    if shapes.get(chosen) == "moment" and all(map(_MIDNIGHT.search, columns[chosen])):
        shapes[chosen] = "date"  # as a spreadsheet or a database writes one
    clock = _clock_column(chosen, columns, shapes, options)
    found = [chosen] if clock is None else [chosen, clock]
    has_clock = clock is not None or shapes.get(chosen) == "moment"
    if has_clock and options.timezone is None and not any(map(has_zone, columns[found[-1]])):
        found += [name for name in shapes if names.names_zone(name)][:1]
    return tuple(found)


def time_text(record: RawRecord, columns: tuple[str, ...]) -> str:
    """Empty unless each of the columns is filled."""
    cells = [record.cells.get(name) for name in columns]
    texts = ["" if cell is None else str(cell).strip() for cell in cells]
    if len(texts) > 1 and not names.names_zone(columns[1]):
        texts[0] = _MIDNIGHT.sub("", texts[0])
    return " ".join(texts) if all(texts) else ""


def _clock_column(
    date: str, columns: Cells, shapes: dict[str, Shape | None], options: ReadOptions
) -> str | None:
    clock = max((name for name in shapes if shapes[name] == "clock"), key=names.time_rank, default=None)
    if shapes.get(date) == "number":
        return clock if clock and names.time_rank(clock) == 2 and len(columns[date][0]) <= 8 else None
    if shapes.get(date) != "date":
        return None
    if clock is not None and names.time_rank(clock):
        return clock
    if options.time_column is not None and options.time_format is None:
        return clock
    # One that cannot be read is taken too: that stops the run, where leaving it out would give midnight.
    others = [name for name in shapes if name != date and shapes[name] not in ("date", "moment")]
    unreadable = [*filter(names.names_clock, others), clock]
    unreadable += [name for name in others if _LIKE_A_CLOCK.match(columns[name][0])]
    return next(filter(None, unreadable), None)


def _likeliest_time(columns: dict[str, list[str]], shapes: dict[str, Shape | None]) -> str:
    def evidence(name: str) -> tuple[bool, int, bool]:
        shape, rank = shapes[name], names.time_rank(name)
        is_unix = shape == "number" and is_unix_time(columns[name][0])
        is_certain = shape in ("moment", "date") or (is_unix and rank > 0)
        return is_certain, rank or is_unix, shape not in ("date", "clock")

    best = max(map(evidence, shapes), default=(False, 0, False))
    if not best[0] and not best[1]:
        raise RecordingError(f"found no time among the columns {_listed(columns)}; pass --time-column")
    tied = [name for name in shapes if evidence(name) == best]
    if len(tied) > 1:
        raise RecordingError(f"the columns {_listed(tied)} could each be the time; pass --time-column")
    return tied[0]


def _usual_shape(cells: list[str]) -> Shape | None:
    return Counter(map(shape_of, cells)).most_common(1)[0][0]


def named(columns: list[str], wanted: str, flag: str) -> str:
    name = names.find(columns, wanted)
    if name is None:
        raise RecordingError(f"{flag} {wanted}: the columns are {_listed(columns)}")
    return name


def _listed(columns: list[str] | dict[str, list[str]]) -> str:
    return ", ".join(repr(name[:40]) for name in list(columns)[:20])
