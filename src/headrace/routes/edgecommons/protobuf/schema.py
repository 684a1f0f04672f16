"""The messages of `edgecommons.v1`, by field number."""

from functools import cache
from typing import Any, Final

from headrace.routes.formats.protobuf_descriptors import ProtobufField, Schema, message_classes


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
EXTRA: Final = ProtobufField(100, "extra", VALUE, "map")

SCHEMA: Final[Schema] = {
    "Envelope": (
        ProtobufField(1, "header", "Header"),
        ProtobufField(2, "identity", "Identity"),
        ProtobufField(3, "tags", VALUE, "map"),
        ProtobufField(4, "content_type"),
        ProtobufField(5, "content_encoding"),
        ProtobufField(6, "schema", "BodySchema"),
        ProtobufField(20, SIGNAL, "SignalUpdate", "oneof"),
        ProtobufField(21, "state_update", "StateUpdate", "oneof"),
        ProtobufField(22, "config_update", "ConfigUpdate", "oneof"),
        ProtobufField(23, "metric_update", "MetricUpdate", "oneof"),
        ProtobufField(24, "event", "Event", "oneof"),
        ProtobufField(25, COMMAND, "Command", "oneof"),
        ProtobufField(30, STRUCTURED, VALUE, "oneof"),
        ProtobufField(31, OPAQUE, "bytes", "oneof"),
    ),
    "Header": (
        ProtobufField(1, "name"),
        ProtobufField(2, "version"),
        ProtobufField(3, "timestamp_ms", "uint64"),
        ProtobufField(4, "uuid"),
        ProtobufField(5, "correlation_id", shape="optional"),
        ProtobufField(6, "reply_to", shape="optional"),
    ),
    "Identity": (
        ProtobufField(1, "hier", "Level", "list"),
        ProtobufField(2, "path"),
        ProtobufField(3, "component"),
        ProtobufField(4, "instance"),
    ),
    "Level": (ProtobufField(1, "level"), ProtobufField(2, "value")),
    "BodySchema": (
        ProtobufField(1, "name"),
        ProtobufField(2, "version"),
        ProtobufField(3, "content_type"),
        ProtobufField(4, "descriptor_ref"),
        ProtobufField(5, "hash"),
    ),
    VALUE: (
        ProtobufField(1, "null_value", "int32", "oneof"),  # an enum of one member, which is a varint too
        ProtobufField(2, "bool_value", "bool", "oneof"),
        ProtobufField(3, "int_value", "int64", "oneof"),
        ProtobufField(4, "uint_value", "uint64", "oneof"),
        ProtobufField(5, "double_value", "double", "oneof"),
        ProtobufField(6, "string_value", "string", "oneof"),
        ProtobufField(7, "bytes_value", "bytes", "oneof"),
        ProtobufField(8, "list_value", "List", "oneof"),
        ProtobufField(9, "map_value", "Map", "oneof"),
    ),
    "List": (ProtobufField(1, "values", VALUE, "list"),),
    "Map": (ProtobufField(1, "fields", VALUE, "map"),),
    "SignalUpdate": (
        ProtobufField(1, "signal", "Signal"),
        ProtobufField(2, "samples", "Sample", "list"),
        EXTRA,
    ),
    "Signal": (ProtobufField(1, "id"), ProtobufField(2, "name"), ProtobufField(3, "address", VALUE), EXTRA),
    "Sample": (
        ProtobufField(1, "value", VALUE),
        ProtobufField(2, "quality"),
        ProtobufField(3, "quality_raw", VALUE),
        ProtobufField(4, "source_ts", shape="optional"),
        ProtobufField(5, "source_ts_ms", "uint64", "optional"),
        ProtobufField(6, "server_ts", shape="optional"),
        ProtobufField(7, "server_ts_ms", "uint64", "optional"),
        EXTRA,
    ),
    "StateUpdate": (
        ProtobufField(1, "status"),
        ProtobufField(2, "uptime_secs", "uint64", "optional"),
        ProtobufField(3, "instances", "Connectivity", "list"),
        EXTRA,
    ),
    "Connectivity": (
        ProtobufField(1, "instance"),
        ProtobufField(2, "connected", "bool"),
        ProtobufField(3, "detail", shape="optional"),
        EXTRA,
    ),
    "ConfigUpdate": (ProtobufField(1, "config", VALUE), EXTRA),
    "MetricUpdate": (
        ProtobufField(1, "namespace"),
        ProtobufField(2, "metric_name"),
        ProtobufField(3, "timestamp_ms", "uint64"),
        ProtobufField(4, "dimensions", "string", "map"),
        ProtobufField(5, "values", "MetricValue", "list"),
        ProtobufField(6, "large_fleet_workaround", "bool"),
        ProtobufField(20, "emf_projection", VALUE),
        EXTRA,
    ),
    "MetricValue": (
        ProtobufField(1, "name"),
        ProtobufField(2, "value", "double"),
        ProtobufField(3, "unit"),
        ProtobufField(4, "storage_resolution", "uint32"),
    ),
    "Event": (
        ProtobufField(1, "severity"),
        ProtobufField(2, "type"),
        ProtobufField(3, "message", shape="optional"),
        ProtobufField(4, "timestamp"),
        ProtobufField(5, "timestamp_ms", "uint64", "optional"),
        ProtobufField(6, "context", VALUE),
        ProtobufField(7, "alarm", "bool", "optional"),
        ProtobufField(8, "active", "bool", "optional"),
        EXTRA,
    ),
    "Command": (
        ProtobufField(1, "verb"),
        ProtobufField(2, "payload", VALUE),
        ProtobufField(3, "ok", "bool", "optional"),
        ProtobufField(4, "result", VALUE),
        ProtobufField(5, "error", "CommandError"),
        EXTRA,
    ),
    "CommandError": (
        ProtobufField(1, "code"),
        ProtobufField(2, "message"),
        ProtobufField(100, "details", VALUE, "map"),
    ),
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
