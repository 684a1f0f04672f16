"""Parquet, with a row group for each batch. Importing this costs some 40 MiB, so do it late."""

from typing import BinaryIO

import pyarrow
import pyarrow.parquet

from headrace.core import arrow_arrays
from headrace.sinks.files.tables import Row, TableSchema

_TYPES = {
    "string": pyarrow.string(),
    "long": pyarrow.int64(),
    "double": pyarrow.float64(),
    "bool": pyarrow.bool_(),
    "bytes": pyarrow.binary(),
}


class ParquetWriter:
    def __init__(self, file: BinaryIO, table: TableSchema, compression: str) -> None:
        self._file = file
        self._schema = pyarrow.schema(
            pyarrow.field(field.name, _TYPES[field.type], field.nullable) for field in table.fields
        )
        # Buffered on Arrow's side, which would otherwise take the GIL for each page of each column.
        self._stream = pyarrow.BufferedOutputStream(pyarrow.PythonFile(file, "w"), 1 << 20)
        self._writer = pyarrow.parquet.ParquetWriter(self._stream, self._schema, compression=compression)

    def write(self, rows: list[Row]) -> None:
        columns = zip(zip(*rows, strict=True), self._schema, strict=True)
        arrays = [arrow_arrays.of_cells(field.type, cells) for cells, field in columns]
        self._writer.write_table(pyarrow.Table.from_arrays(arrays, schema=self._schema))
        self._stream.flush()

    def finish(self) -> None:
        self._writer.close()
        self._stream.flush()
        pyarrow.default_memory_pool().release_unused()
