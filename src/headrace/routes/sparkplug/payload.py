"""The Sparkplug B payload on the wire. Only the fields that we read or write are described."""

import zlib
from functools import cache
from typing import Any, Final

from headrace.routes.formats.protobuf_descriptors import ProtobufField, Schema, message_classes
from headrace.routes.items.item import Unprocessable

INFLATED_BYTES_MAX: Final = 16 * 1024 * 1024

_BOOLEAN: Final = 11
_COMPRESSED: Final = "SPBV1.0_COMPRESSED"  # the `uuid` by which Eclipse Tahu marks a packed payload
_ZLIB_OR_GZIP: Final = 32 + zlib.MAX_WBITS


def _scalars(first_number: int) -> list[ProtobufField]:
    types = {"int": "uint32", "long": "uint64", "float": "float", "double": "double", "boolean": "bool"}
    return [
        ProtobufField(number, f"{name}_value", type_name, "oneof")
        for number, (name, type_name) in enumerate({**types, "string": "string"}.items(), first_number)
    ]


_SCHEMA: Final[Schema] = {
    "Payload": (
        ProtobufField(1, "timestamp", "uint64"),
        ProtobufField(2, "metrics", "Metric", "list"),
        ProtobufField(3, "seq", "uint64", "optional"),
        ProtobufField(4, "uuid"),
        ProtobufField(5, "body", "bytes"),
    ),
    "Metric": (
        ProtobufField(1, "name"),
        ProtobufField(2, "alias", "uint64", "optional"),
        ProtobufField(3, "timestamp", "uint64"),
        ProtobufField(4, "datatype", "uint32"),
        ProtobufField(5, "is_historical", "bool"),
        ProtobufField(6, "is_transient", "bool"),
        ProtobufField(7, "is_null", "bool"),
        ProtobufField(9, "properties", "PropertySet"),
        *_scalars(10),
        ProtobufField(16, "bytes_value", "bytes", "oneof"),
        ProtobufField(17, "dataset_value", "DataSet", "oneof"),
        ProtobufField(18, "template_value", "Template", "oneof"),
    ),
    "PropertySet": (
        ProtobufField(1, "keys", "string", "list"),
        ProtobufField(2, "values", "Property", "list"),
    ),
    "Property": (ProtobufField(1, "type", "uint32"), *_scalars(3)),
    "DataSet": (
        ProtobufField(2, "columns", "string", "list"),
        ProtobufField(3, "types", "uint32", "list"),
        ProtobufField(4, "rows", "Row", "list"),
    ),
    "Row": (ProtobufField(1, "elements", "Cell", "list"),),
    "Cell": _scalars(1),
    "Template": (
        ProtobufField(2, "metrics", "Metric", "list"),
        ProtobufField(4, "template_ref"),
        ProtobufField(5, "is_definition", "bool", "optional"),
    ),
}


@cache
def _payload_class() -> Any:
    return message_classes("sparkplug.b", _SCHEMA)["Payload"]


def _parse(data: bytes) -> Any:
    try:
        return _payload_class().FromString(data)
    except Exception as error:  # DecodeError, whose module is imported only on first use
        raise Unprocessable(f"the payload is not Sparkplug B ({error})") from None


def parse(data: bytes) -> Any:
    payload = _parse(data)
    if payload.uuid != _COMPRESSED:
        return payload
    inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        inflated = inflater.decompress(payload.body, INFLATED_BYTES_MAX)
    except zlib.error as error:
        raise Unprocessable(f"the compressed payload is damaged ({error})") from None
    if not inflater.eof:
        raise Unprocessable(f"the compressed payload is cut short, or holds over {INFLATED_BYTES_MAX} bytes")
    return _parse(inflated)


def command(metrics: list[dict[str, Any]], now_ms: int) -> bytes:
    """An NCMD or DCMD. Each metric is given as its fields."""
    dated = [{"timestamp": now_ms, **metric} for metric in metrics]
    encoded: bytes = _payload_class()(timestamp=now_ms, metrics=dated).SerializeToString()
    return encoded


def rebirth_request(now_ms: int) -> bytes:
    return command([{"name": "Node Control/Rebirth", "datatype": _BOOLEAN, "boolean_value": True}], now_ms)
