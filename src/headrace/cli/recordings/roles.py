"""Which columns hold the time, the signal's name and the quality. All others hold readings."""

from collections import Counter
from dataclasses import dataclass

from headrace.cli.recordings import names
from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.source import Record
from headrace.cli.recordings.times import Shape, is_unix_time, shape_of

QUALITIES = frozenset({"GOOD", "BAD", "UNCERTAIN"})


@dataclass(frozen=True)
class Roles:
    time: tuple[str, ...]  # two columns where the date and the clock stand apart
    signal: str | None
    quality: str | None


def find_roles(sample: list[Record], options: ReadOptions) -> Roles:
    columns: dict[str, list[str]] = {}
    for record in sample:
        for name, cell in record.cells.items():
            texts = columns.setdefault(name, [])
            if cell is not None and cell != "":
                texts.append(str(cell))
    quality = names.find(list(columns), "quality")
    if quality is not None and not QUALITIES.issuperset(cell.upper() for cell in columns[quality]):
        quality = None
    return Roles(_time_columns(columns, options), _signal_column(list(columns), options), quality)


def _time_columns(columns: dict[str, list[str]], options: ReadOptions) -> tuple[str, ...]:
    shapes = {name: _usual_shape(cells) for name, cells in columns.items() if cells}
    if options.time_column is not None:
        chosen = _named(list(columns), options.time_column, "--time-column")
    else:
        chosen = _likeliest_time(columns, shapes)
    clocks = [name for name, shape in shapes.items() if shape == "clock"]
    if shapes.get(chosen) in ("date", "number") and clocks:
        clock = max(clocks, key=names.time_rank)
        if shapes[chosen] == "date" or (names.time_rank(clock) == 2 and len(columns[chosen][0]) <= 8):
            return chosen, clock
    return (chosen,)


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


def _signal_column(columns: list[str], options: ReadOptions) -> str | None:
    if options.signal_column is not None:
        return _named(columns, options.signal_column, "--signal-column")
    if names.find(columns, "value") is None:
        return None
    return next(filter(names.names_signals, columns), None)


def _named(columns: list[str], wanted: str, flag: str) -> str:
    name = names.find(columns, wanted)
    if name is None:
        raise RecordingError(f"{flag} {wanted}: the columns are {_listed(columns)}")
    return name


def _listed(columns: list[str] | dict[str, list[str]]) -> str:
    return ", ".join(repr(name[:40]) for name in list(columns)[:20])
