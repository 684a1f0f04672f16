"""The options for reading a recording, and the error that asks the user to set one."""

from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]

NO_COLUMN = "none"


class RecordingError(Exception):
    """The file cannot be read with certainty. The text says where, why and what to do."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    time_column: str | None = None
    """The column that holds the time, if several could."""

    date_order: DateOrder | None = None
    """How to read a date such as 01/02/2024."""

    time_format: str | None = None
    """A strptime pattern, for a spelling that is not recognised."""

    timezone: str | None = None
    """The zone of times that name none, such as Europe/Berlin. By default the header's, or UTC."""

    start: str | None = None
    """The moment from which the time column counts seconds, if it holds no dates."""

    decimal: DecimalMark | None = None
    """The decimal mark of a number such as 1,234."""

    signal_column: str | None = None
    """The columns that name each row's signal, with commas between them, or none."""

    quality_column: str | None = None
    """The column that holds each row's quality, or none."""

    header_line: int | None = None
    """The line that names the columns, counted from 1."""

    encoding: str | None = None
    """The text encoding, such as cp1251."""

    skip_bad_rows: bool = False
    """Leave out rows that cannot be read, and count them."""
