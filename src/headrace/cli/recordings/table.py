"""CSV and similar formats: finds the separator, the header row, and where the data begins."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headrace.cli.recordings import names
from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.source import RawRecord
from headrace.cli.recordings.text import TextFile
from headrace.cli.recordings.times import shape_of
from headrace.cli.recordings.values import is_missing, read_number

_SEPARATORS = "\t;|,"  # the comma comes last, since it also occurs inside numbers
_SAMPLE_LINES = 500
_HEADER_ROWS_MAX = 4
_COMMENT = re.compile(r"(#|//|```)")
_COUNT = re.compile(r"(\d{1,8}|[1-9]\d{0,2}([,.\s]\d{3}){1,2})([.,]0)?")
_UNIT = re.compile(r"[\[(].*[\])]|.*[°%/].*|.")


class _TableRow(NamedTuple):
    line: int
    cells: list[str]


class CsvTable:
    is_typed = False

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        self._file = file
        self.notes: list[str] = []
        with file.open() as text:
            lines = list(itertools.islice(text, _SAMPLE_LINES + (options.header_line or 0)))
        self.separator, rows = _split_best(lines)
        header, data = _find_header(rows, options.header_line)
        self._first_line = data[0].line
        self._header = header
        self._names = self._name_columns(header, data)
        above = [row for row in rows if row.line < self._first_line]
        width = len(self._names)  # a spreadsheet pads a title to the full width, with empty cells
        self._header_rows = [cells for _, cells in above if len(cells) == width and sum(map(bool, cells)) > 1]
        header_lines = {row.line for row in above if row.cells == header}
        self.titles = [
            text.strip()
            for line, text in enumerate(lines[: self._first_line - 1], 1)
            if line not in header_lines
        ]

    def headings(self, column: str) -> list[str]:
        cells = (row[self._names.index(column)] for row in self._header_rows)
        return [column, *(cell for cell in cells if _kind(cell) == "text")]

    def records(self) -> Iterator[RawRecord]:
        width = len(self._names)
        with self._file.open() as text:
            for line, cells in _split(text, self.separator):
                if line < self._first_line or cells == self._header or _is_comment(cells):
                    continue
                named = {name: cell for name, cell in zip(self._names, cells, strict=False) if name}
                if any(cells[width:]):
                    yield RawRecord(line, named, f"it has more cells than the {width} columns; correct it")
                else:
                    yield RawRecord(line, named)

    def _name_columns(self, header: list[str], data: list[_TableRow]) -> list[str]:
        """A name for each column; an empty one for the column that only numbers the rows."""
        width = _usual_width(data)
        given = [names.tidy(cell) for cell in header] or [""] * width
        if header:
            given[0] = given[0].removeprefix("# ").removeprefix("#")
        else:
            self.notes.append("No row names the columns, so they are numbered.")
        if _lacks_first_name(given, data):
            given.insert(0, "")
        taken: list[str] = []
        for index, name in enumerate(given):
            if names.names_row_numbers(name) and index in (0, len(given) - 1) and _counts_up(data, index):
                taken.append("")
                continue
            name = name or f"column {index + 1}"
            if name in taken:
                self.notes.append(f"Two columns are named {name!r}; the later is '{name} ({index + 1})'.")
                name = f"{name} ({index + 1})"
            taken.append(name)
        return taken


def _split(lines: Iterable[str], separator: str) -> Iterator[_TableRow]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip().strip("\0\x1a") for cell in row]
            if any(cells):
                yield _TableRow(line, cells)
            if reader.line_num - line > 1 and any(cell.count(separator) > 2 for cell in row):
                raise csv.Error  # the cell has swallowed whole rows
            line = reader.line_num + 1
    except csv.Error:
        raise RecordingError(f"line {line}: a quote is never closed, or a cell is over 128 KiB") from None


def _split_best(lines: list[str]) -> tuple[str, list[_TableRow]]:
    """The separator that leaves the most rows with a time in one cell and something in another."""
    if not any(line.strip() for line in lines):
        raise RecordingError("it is empty")
    best: tuple[tuple[int, int], str, list[_TableRow]] | None = None
    failure = None
    for separator in _SEPARATORS:
        try:
            rows = [row for row in _split(lines, separator) if len(row.cells) > 1]
        except RecordingError as error:
            failure = error
            continue
        dated = sum(any(shape_of(cell) in ("moment", "date") for cell in row.cells) for row in rows)
        # A title or a footer may hold any separator, so a few rows more or less decide nothing.
        score = (round(2 * dated / len(lines)), round(4 * len(rows) / len(lines)))
        if rows and (best is None or score > best[0] or len(rows) > 2 * len(best[2])):
            best = score, separator, rows
    if best is None:
        raise failure or RecordingError("found no columns; separate them with commas, semicolons or tabs")
    return best[1], best[2]


def _find_header(rows: list[_TableRow], header_line: int | None) -> tuple[list[str], list[_TableRow]]:
    """The cells that name the columns, if any do, and the sampled rows of data."""
    if header_line is not None:
        header = next((row for row in rows if row.line == header_line), None)
        if header is None:
            raise RecordingError(f"--header-line {header_line}: that line has no columns")
        rows = [row for row in rows if row.line >= header_line]
    start = _data_start(rows)
    data = [row for row in rows[start:] if not _is_comment(row.cells)]
    if not data:
        raise RecordingError("it has no rows of data")
    if header_line is not None:
        return rows[0].cells, [row for row in data if row.line > header_line] or data
    filled = max(sum(map(bool, row.cells)) for row in data)
    above = [row.cells for row in rows[:start] if 2 * len(row.cells) >= filled][-_HEADER_ROWS_MAX:]
    return max(reversed(above), key=_header_score, default=[]), data


def _data_start(rows: list[_TableRow]) -> int:
    """The first row that is like most rows: a time or a number in the columns where they have one."""
    kinds = [[_kind(cell) for cell in row.cells] for row in rows]
    counts = Counter(pair for row in kinds for pair in enumerate(row) if pair[1] in ("time", "number"))
    most = max(counts.values(), default=0)
    usual = {pair for pair, count in counts.items() if 2 * count > most}
    usual_kinds = {kind for _, kind in usual}
    shared = [{kind for _, kind in usual.intersection(enumerate(row))} for row in kinds]
    names_time = [any(map(names.time_rank, row.cells)) for row in rows]
    typical = (index for index, found in enumerate(shared) if found == usual_kinds and found)
    # Where no row is typical, the first is taken as names, so that the message can point at a cell.
    start = next((index for index in typical if not names_time[index] or any(names_time[:index])), 1)
    # A first row with a faulty or empty cell is data all the same, and must not pass for a title.
    while start > 0 and shared[start - 1] and not names_time[start - 1]:
        if "time" not in shared[start - 1] and not any(names_time[:start]):
            break
        start -= 1
    return start


def _kind(cell: str) -> str:
    if is_missing(cell):
        return "missing"
    if read_number(cell) is not None:
        return "number"
    return "text" if shape_of(cell) is None else "time"


def _header_score(cells: list[str]) -> tuple[bool, int]:
    """Ranks a candidate header. Rows of units or of group names score lower, as they repeat or have gaps."""
    words = {cell for cell in cells if cell and not _UNIT.fullmatch(cell) and _kind(cell) != "time"}
    has_time_name = any(map(names.time_rank, cells)) and "time" not in map(_kind, cells)
    return has_time_name, len(words)


def _is_comment(cells: list[str]) -> bool:
    return _COMMENT.match(cells[0]) is not None and not is_missing(cells[0]) and not cells[0][1:].isdigit()


def _usual_width(rows: list[_TableRow]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _lacks_first_name(header: list[str], data: list[_TableRow]) -> bool:
    """R writes a row's name before its cells, and no column name above it."""
    if _usual_width(data) != len(header) + 1 or shape_of(data[0].cells[0]) not in ("number", None):
        return False
    if names.time_rank(header[0]) and shape_of(data[0].cells[1]) in ("moment", "date"):
        return True
    return any(row.cells[-1] for row in data) and _counts_up(data, 0)


def _counts_up(data: list[_TableRow], index: int) -> bool:
    cells = [row.cells[index] for row in data if index < len(row.cells)]
    numbers = [int(re.sub(r"[.,]0$|\D", "", cell)) for cell in cells if _COUNT.fullmatch(cell)]
    return 2 * len(numbers) > len(cells) and all(a < b for a, b in itertools.pairwise(numbers))
