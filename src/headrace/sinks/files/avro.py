"""Avro container files, with a block for each batch."""

from typing import Any, BinaryIO

from fastavro.write import Writer

from headrace.sinks.files.tables import Row, TableField, TableSchema

_NAMESPACE = "edgestreamlog"  # the one that readers of an edgecommons archive know
_CODECS = {"none": "null", "snappy": "snappy", "zstd": "zstandard", "gzip": "deflate"}
_BRANCHES = {float: "double", int: "long", bool: "boolean", str: "string"}
_BLOCK_BYTES_MAX = 4 << 20


class AvroWriter:
    def __init__(self, file: BinaryIO, table: TableSchema, compression: str) -> None:
        fields = [{"name": field.name, "type": _type(field)} for field in table.fields]
        schema = {"type": "record", "name": table.record_name, "namespace": _NAMESPACE, "fields": fields}
        self._names = [field.name for field in table.fields]
        self._scalars = [field.name for field in table.fields if field.type == "scalar"]
        self._writer = Writer(file, schema, _CODECS[compression], _BLOCK_BYTES_MAX)

    def write(self, rows: list[Row]) -> None:
        for row in rows:
            record = dict(zip(self._names, row, strict=True))
            for name in self._scalars:
                # Left to itself, fastavro writes an integer as the union's double, and rounds it.
                if (value := record[name]) is not None:
                    record[name] = _BRANCHES[type(value)], value
            self._writer.write(record)
        self._writer.flush()

    def finish(self) -> None:
        self._writer.flush()


def _type(field: TableField) -> Any:
    if field.type == "scalar":
        return ["null", *_BRANCHES.values()]
    name = "boolean" if field.type == "bool" else field.type
    return ["null", name] if field.nullable else name
