"""What the two file formats have in common."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol


class RawRecord(NamedTuple):
    line: int
    cells: Mapping[str, object]
    fault: str = ""  # why the record cannot be used


class RecordSource(Protocol):
    is_typed: bool
    """Whether cells come as numbers and booleans already, or all as text."""

    separator: str
    notes: list[str]
    titles: list[str]
    """The lines before the data, other than the names of the columns."""

    def headings(self, column: str) -> list[str]:
        """A column's name, and what stands above or below that, such as its unit."""

    def records(self) -> Iterator[RawRecord]: ...
