"""The messages of `edgecommons.v1`, by field number."""

from functools import cache
from typing import Any, Final

from headrace.routes.protobuf.descriptors import Field, Schema, message_classes


class EnvelopeError(ValueError):
    """Bytes that are no envelope, or data that an envelope cannot carry."""


SIGNAL: Final = "southbound_signal_update"
COMMAND: Final = "command"
STRUCTURED: Final = "structured"
OPAQUE: Final = "opaque"
NO_BODY: Final = ""

BINARY_MARKER: Final = "_edgecommonsBinary"
BINARY_BYTES_MAX: Final = 65_536

VALUE: Final = "Value"
EXTRA: Final = Field(100, "extra", VALUE, "map")

SCHEMA: Final[Schema] = {
    "Envelope": (
        Field(1, "header", "Header"),
        Field(2, "identity", "Identity"),
        Field(3, "tags", VALUE, "map"),
        Field(4, "content_type"),
        Field(5, "content_encoding"),
        Field(6, "schema", "BodySchema"),
        Field(20, SIGNAL, "SignalUpdate", "oneof"),
        Field(21, "state_update", "StateUpdate", "oneof"),
        Field(22, "config_update", "ConfigUpdate", "oneof"),
        Field(23, "metric_update", "MetricUpdate", "oneof"),
        Field(24, "event", "Event", "oneof"),
        Field(25, COMMAND, "Command", "oneof"),
        Field(30, STRUCTURED, VALUE, "oneof"),
        Field(31, OPAQUE, "bytes", "oneof"),
    ),
    "Header": (
        Field(1, "name"),
        Field(2, "version"),
        Field(3, "timestamp_ms", "uint64"),
        Field(4, "uuid"),
        Field(5, "correlation_id", shape="optional"),
        Field(6, "reply_to", shape="optional"),
    ),
    "Identity": (
        Field(1, "hier", "Level", "list"),
        Field(2, "path"),
        Field(3, "component"),
        Field(4, "instance"),
    ),
    "Level": (Field(1, "level"), Field(2, "value")),
    "BodySchema": (
        Field(1, "name"),
        Field(2, "version"),
        Field(3, "content_type"),
        Field(4, "descriptor_ref"),
        Field(5, "hash"),
    ),
    VALUE: (
        Field(1, "null_value", "int32", "oneof"),  # an enum of one member, which is a varint too
        Field(2, "bool_value", "bool", "oneof"),
        Field(3, "int_value", "int64", "oneof"),
        Field(4, "uint_value", "uint64", "oneof"),
        Field(5, "double_value", "double", "oneof"),
        Field(6, "string_value", "string", "oneof"),
        Field(7, "bytes_value", "bytes", "oneof"),
        Field(8, "list_value", "List", "oneof"),
        Field(9, "map_value", "Map", "oneof"),
    ),
    "List": (Field(1, "values", VALUE, "list"),),
    "Map": (Field(1, "fields", VALUE, "map"),),
    "SignalUpdate": (Field(1, "signal", "Signal"), Field(2, "samples", "Sample", "list"), EXTRA),
    "Signal": (Field(1, "id"), Field(2, "name"), Field(3, "address", VALUE), EXTRA),
    "Sample": (
        Field(1, "value", VALUE),
        Field(2, "quality"),
        Field(3, "quality_raw", VALUE),
        Field(4, "source_ts", shape="optional"),
        Field(5, "source_ts_ms", "uint64", "optional"),
        Field(6, "server_ts", shape="optional"),
        Field(7, "server_ts_ms", "uint64", "optional"),
        EXTRA,
    ),
    "StateUpdate": (
        Field(1, "status"),
        Field(2, "uptime_secs", "uint64", "optional"),
        Field(3, "instances", "Connectivity", "list"),
        EXTRA,
    ),
    "Connectivity": (
        Field(1, "instance"),
        Field(2, "connected", "bool"),
        Field(3, "detail", shape="optional"),
        EXTRA,
    ),
    "ConfigUpdate": (Field(1, "config", VALUE), EXTRA),
    "MetricUpdate": (
        Field(1, "namespace"),
        Field(2, "metric_name"),
        Field(3, "timestamp_ms", "uint64"),
        Field(4, "dimensions", "string", "map"),
        Field(5, "values", "MetricValue", "list"),
        Field(6, "large_fleet_workaround", "bool"),
        Field(20, "emf_projection", VALUE),
        EXTRA,
    ),
    "MetricValue": (
        Field(1, "name"),
        Field(2, "value", "double"),
        Field(3, "unit"),
        Field(4, "storage_resolution", "uint32"),
    ),
    "Event": (
        Field(1, "severity"),
        Field(2, "type"),
        Field(3, "message", shape="optional"),
        Field(4, "timestamp"),
        Field(5, "timestamp_ms", "uint64", "optional"),
        Field(6, "context", VALUE),
        Field(7, "alarm", "bool", "optional"),
        Field(8, "active", "bool", "optional"),
        EXTRA,
    ),
    "Command": (
        Field(1, "verb"),
        Field(2, "payload", VALUE),
        Field(3, "ok", "bool", "optional"),
        Field(4, "result", VALUE),
        Field(5, "error", "CommandError"),
        EXTRA,
    ),
    "CommandError": (Field(1, "code"), Field(2, "message"), Field(100, "details", VALUE, "map")),
}

# The message that each typed body kind holds.
TYPED_BODIES: Final = {
    field.name: field.type
    for field in SCHEMA["Envelope"]
    if field.shape == "oneof" and field.name not in (STRUCTURED, OPAQUE)
}


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


@cache
def envelope_class() -> Any:
    return message_classes("edgecommons.v1", SCHEMA)["Envelope"]
