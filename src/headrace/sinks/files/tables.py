"""The shape of a file, apart from its format."""

from typing import Any, Final, Literal, NamedTuple, Protocol

from headrace.sinks.record import SinkRecord

LONG_MIN: Final = -(1 << 63)
LONG_MAX: Final = (1 << 63) - 1

# Only Avro has "scalar": a union of double, long, bool and string.
FieldType = Literal["string", "long", "double", "bool", "bytes", "scalar"]
Row = list[Any]
# A table's index, rows that are known to fit it, and each row's time if the files are partitioned by time.
Shaped = tuple[int, list[Row], list[int]]


class TableField(NamedTuple):
    name: str
    type: FieldType
    nullable: bool = True


class TableSchema(NamedTuple):
    record_name: str  # in Avro
    fields: tuple[TableField, ...]
    suffix: str = ""  # of the file's name


class RowLayout(Protocol):
    @property
    def tables(self) -> list[TableSchema]:
        """Each gets a file of its own."""

    def shape(self, record: SinkRecord) -> Shaped:
        """Raises `Unwritable`."""


class TableWriter(Protocol):
    def write(self, rows: list[Row]) -> None: ...

    def finish(self) -> None:
        """Write what makes the file readable, and leave it open."""
