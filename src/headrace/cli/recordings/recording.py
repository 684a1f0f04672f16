"""A recording is checked from end to end first, so that an error stops it before anything is sent."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headrace.cli.recordings import names
from headrace.cli.recordings.json_records import JsonRecords, looks_like_json
from headrace.cli.recordings.options import DecimalMark, ReadOptions, RecordingError
from headrace.cli.recordings.qualities import (
    QualityColumn,
    own_quality_columns,
    refuse_unknown_codes,
    row_quality_column,
)
from headrace.cli.recordings.roles import Roles, cells_by_column, time_columns, time_text
from headrace.cli.recordings.series import find_series
from headrace.cli.recordings.source import RawRecord, RecordSource
from headrace.cli.recordings.table import CsvTable
from headrace.cli.recordings.text import TextFile
from headrace.cli.recordings.times import TimeReader
from headrace.cli.recordings.values import RecordingColumn, read_number
from headrace.cli.recordings.zones import announced_zone
from headrace.core.reading import BAD, GOOD, is_usable

_SAMPLE_RECORDS = 200
_SIGNALS_MAX = 100_000
_FOOTER_ROWS_MAX = 10


class RecordedSample(NamedTuple):
    signal: str
    value: object  # None where the file says only that the sensor has failed
    quality: str


class RecordingRow(NamedTuple):
    time_us: int
    samples: list[RecordedSample]


class Recording:
    """Raises `RecordingError` for a file that it cannot read, or could read in two ways."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._options = options
        self._times = TimeReader(options)
        file = TextFile(path, options.encoding)
        self._source: RecordSource = JsonRecords(file) if looks_like_json(file) else CsvTable(file, options)
        sample = list(itertools.islice(self._source.records(), _SAMPLE_RECORDS))
        if all(record.fault for record in sample):
            raise RecordingError(f"line {sample[0].line}: {sample[0].fault}" if sample else "it has no data")
        self._assign_columns(sample)
        self._columns: defaultdict[str, RecordingColumn] = defaultdict(RecordingColumn)
        self._left_out: set[int] = set()
        self._record_count = 0
        self.notes = self._source.notes
        """What was assumed or left out, for the user to check."""
        if file.encoding_is_guess:
            self.notes.append("The file is not UTF-8, so it is read as Windows-1252 (see --encoding).")
        self._survey()
        self._times.settle()
        self._settle_zone()
        self._settle_decimal_marks()
        self._note_findings()
        self.row_count = self._record_count - len(self._left_out)
        self.signals = list(self._columns)
        self.time_column = " + ".join(self._roles.time)
        first_us = next(self.rows()).time_us
        marks = [column.mark for column in self._columns.values()]
        reading = (file.digest, self._roles, self.signals, marks, first_us, options.date_order == "mdy")
        self.fingerprint = hashlib.sha256(ascii(reading).encode()).hexdigest()
        """The same for the same content read in the same way, wherever the file lies."""

    def rows(self) -> Iterator[RecordingRow]:
        self._times.rewind()
        # A logger may still be appending. Rows that the survey did not see are not read.
        for index, record in enumerate(itertools.islice(self._source.records(), self._record_count)):
            if index in self._left_out:
                continue
            time_us = self._times.read(self._time_text(record), self._series_name(record))
            yield RecordingRow(
                time_us, [sample for cell in self._cells(record) if (sample := self._read(record, *cell))]
            )

    def _read(self, record: RawRecord, name: str, signal: str, cell: object) -> RecordedSample | None:
        column = self._columns.get(signal) or RecordingColumn()
        value = cell if self._source.is_typed or cell is None else column.read(str(cell))
        source = self._own_qualities.get(name, self._row_quality)
        quality = GOOD if source is None else source.read(record.cells.get(source.name))
        if value is None:
            return None if is_usable(quality) else RecordedSample(signal, None, quality)
        return RecordedSample(
            signal, value, BAD if column.is_failure(value) and is_usable(quality) else quality
        )

    def _assign_columns(self, sample: list[RawRecord]) -> None:
        time = time_columns(cells_by_column(sample), self._options)
        timed = [record for record in sample if any(map(str.isdigit, time_text(record, time)))]  # no totals
        columns = {
            name: cells for name, cells in cells_by_column(timed or sample).items() if name not in time
        }
        quality = row_quality_column(columns, self._options)
        columns.pop(quality or "", None)
        own = own_quality_columns(columns)
        columns = {name: cells for name, cells in columns.items() if name not in own.values()}
        self._series = series = find_series(self._source.records(), columns, time, self._options)
        if series.keys and series.value and quality is None and self._options.quality_column is None:
            refuse_unknown_codes(columns)
        self._roles = Roles(time, ",".join(series.keys) or None, quality)
        self._row_quality = None if quality is None else QualityColumn(quality)
        self._own_qualities = {name: QualityColumn(column) for name, column in own.items()}
        self._not_readings = {*time, quality, *own.values(), *series.keys, *series.unused}

    def _survey(self) -> None:
        faults: list[str] = []
        footer_rows = 0  # rows at the end whose time has no digit, such as "Total"
        for index, record in enumerate(self._source.records()):
            self._record_count += 1
            fault = record.fault or self._check(record)
            if not fault:
                footer_rows = 0
            else:
                self._left_out.add(index)
                faults = faults or [f"line {record.line}: {fault}"]
                time = "".join(time_text(record, (name,)) for name in self._roles.time)
                is_footer = not self._source.is_typed and not any(map(str.isdigit, time))
                footer_rows += is_footer and footer_rows < _FOOTER_ROWS_MAX
            if len(self._left_out) > footer_rows and not self._options.skip_bad_rows:
                raise RecordingError(f"{faults[0]}, or pass --skip-bad-rows to leave such rows out")
        if len(self._left_out) == self._record_count:
            raise RecordingError(faults[0])
        if not self._columns:
            raise RecordingError("it has times, but no readings")
        if faults:
            self.notes.append(f"Rows left out: {len(self._left_out):,}. The first is {faults[0]}.")

    def _check(self, record: RawRecord) -> str:
        """Learn from a record, or say why it cannot be read."""
        time = self._time_text(record)
        if not time:
            empty = next(name for name in self._roles.time if not time_text(record, (name,)))
            return f"it has no time in {empty!r}; fill it in"
        if not self._times.check(time, record.line):
            if read_number(time) is not None:
                return f"the time {time[:60]!r} is no date; if it counts seconds, pass --start"
            where = " and ".join(map(repr, self._roles.time))
            return f"cannot read the time {time[:60]!r} in {where}; pass its --time-format"
        if self._series.keys and not self._series_name(record):
            return f"it names no signal in {self._roles.signal!r}; fill it in"
        for source in (self._row_quality, *self._own_qualities.values()):
            if source is not None:
                source.check(record.cells.get(source.name))
        for _, signal, cell in self._cells(record):
            if cell is None:
                continue
            if self._source.is_typed:
                self._columns[signal].check_typed(cell, record.line)
            else:
                self._columns[signal].check(str(cell), record.line)
        if len(self._columns) > _SIGNALS_MAX:
            raise RecordingError(f"line {record.line}: the file has more than {_SIGNALS_MAX:,} signals")
        return ""

    def _time_text(self, record: RawRecord) -> str:
        return time_text(record, self._roles.time)

    def _series_name(self, record: RawRecord) -> str:
        if not self._series.keys:
            return ""
        cells = (record.cells.get(key) for key in self._series.keys)
        return names.tidy(".".join(str(cell) for cell in cells if cell is not None and cell != ""))

    def _cells(self, record: RawRecord) -> list[tuple[str, str, object]]:
        """The column, signal and cell of each possible reading. An empty cell counts if it has a quality."""
        value = self._series.value if self._series.keys else None
        cells = [
            (name, name, None if cell == "" else cell)
            for name, cell in record.cells.items()
            if name not in self._not_readings
            and ((cell is not None and cell != "") or name == value or name in self._own_qualities)
        ]
        if not self._series.keys:
            return cells
        series = self._series_name(record)
        return [(name, series if name == value else f"{series}.{name}", cell) for name, _, cell in cells]

    def _settle_zone(self) -> None:
        if self._options.timezone is not None or not (
            self._times.saw_zoneless or self._times.saw_spreadsheet_days
        ):
            return
        headings = [text for name in self._roles.time for text in self._source.headings(name)]
        if zone := announced_zone(headings, self._source.titles):
            self._times.assume_zone(zone)
            self.notes.append(
                f"The times are read in the zone that the header names, {zone} (see --timezone)."
            )
        else:
            self.notes.append("The times name no zone, so they are read as UTC (see --timezone).")

    def _settle_decimal_marks(self) -> None:
        in_file: set[DecimalMark] = set().union(*(column.marks_seen for column in self._columns.values()))
        for signal, column in self._columns.items():
            if column.doubt is None or not column.is_numeric:
                continue
            line, text = column.doubt
            marks = {self._options.decimal} if self._options.decimal else column.marks_seen or in_file
            # Semicolons are what spreadsheets write where the comma is the decimal mark.
            if not marks and "," not in text and self._source.separator != ";":
                marks = {"point"}
            if len(marks) != 1 and (number := read_number(text)) is not None:
                raise RecordingError(
                    f"line {line}: {text!r} in {signal!r} is ambiguous; pass --decimal point for "
                    f"{number.point}, or --decimal comma for {number.comma}"
                )
            column.mark = next(iter(marks))

    def _note_findings(self) -> None:
        if self._times.saw_spreadsheet_days:
            self.notes.append("The times are read as a spreadsheet's days since 1900 (see --start).")
        if self._series.keys:
            keys = " and ".join(map(repr, self._series.keys))
            self.notes.append(f"Each row's signal is named by {keys} (see --signal-column).")
        if unused := ", ".join(self._series.unused):
            self.notes.append(f"Columns left out, since they never change within a signal: {unused}.")
        for signal, column in self._columns.items():
            if column.missing and (column.is_numeric or not column.texts):
                self.notes.append(f"{signal}: cells left out as NaN, n/a or the like: {column.missing:,}.")
            if column.is_numeric and column.first_text is not None:
                line, text = column.first_text
                self.notes.append(
                    f"{signal}: cells that are no number, and go as BAD text: {column.texts:,}. "
                    f"The first is {text[:40]!r}, on line {line}."
                )
            if column.is_numeric and (units := column.units - {""}):
                self.notes.append(f"{signal}: the unit {min(units)!r} is taken off each number.")
