"""From plain data to an envelope, losing nothing: what a typed field cannot hold goes to `extra`."""

import base64
import math
from typing import Any, Final

from headrace.routes.edgecommons.protobuf.schema import (
    BINARY_BYTES_MAX,
    BINARY_MARKER,
    COMMAND,
    EXTRA,
    NO_BODY,
    OPAQUE,
    SCHEMA,
    SIGNAL,
    STRUCTURED,
    TYPED_BODIES,
    VALUE,
    EnvelopeError,
    camel_case,
    envelope_class,
)
from headrace.routes.edgecommons.protobuf.times import parse_rfc3339
from headrace.routes.formats.protobuf_descriptors import ProtobufField

# Protobuf parsers stop at 100 nested messages, and each level of a map takes three.
DEPTH_MAX: Final = 30

_INTEGER_ENDS: Final = {"uint32": 2**32, "uint64": 2**64}
_COMMAND_PARTS: Final = ("payload", "ok", "result", "error")
_SAMPLE_TIMES: Final = (("source_ts", "source_ts_ms"), ("server_ts", "server_ts_ms"))
_KIND_BY_NAME: Final = {
    "SouthboundSignalUpdate": SIGNAL,
    "Telemetry": SIGNAL,
    "Config": "config_update",
    "Configuration": "config_update",
    "Metric": "metric_update",
    "metric": "metric_update",
    "Event": "event",
}
_KIND_BY_NAME_IN_ANY_CASE: Final = {"state": "state_update", "cfg": "config_update", "evt": "event"}
_FIELDS_BY_KEY: Final = {
    name: {key: field for field in fields if field != EXTRA for key in (field.name, camel_case(field.name))}
    for name, fields in SCHEMA.items()
}


def build(envelope: dict[str, Any], kind: str | None) -> Any:
    message = envelope_class()()
    _set_header(message.header, envelope.get("header"))
    for key in ("identity", "tags", "content_type", "content_encoding", "schema"):
        part, field = envelope.get(key), _FIELDS_BY_KEY["Envelope"][key]
        if key == "identity" and isinstance(part, dict):
            part = {name: value for name, value in part.items() if name != "device" and value is not None}
        if part:
            if not _fits(field, part):
                raise EnvelopeError(f"the envelope's {key} does not have the shape that protobuf needs")
            _set_field(message, field, part)
    _set_body(message, envelope.get("body"), kind)
    return message


def _set_header(message: Any, header: Any) -> None:
    if not isinstance(header, dict):
        raise EnvelopeError("an envelope needs a header")
    for field in SCHEMA["Header"]:
        value = header.get(field.name)
        if value is not None:
            if not _fits(field, value):
                raise EnvelopeError(f"header.{field.name} must be of type {field.type}")
            setattr(message, field.name, value)
    if not message.name or not message.version:
        raise EnvelopeError("an envelope's header needs a name and a version")
    if header.get("timestamp_ms") is None and isinstance(header.get("timestamp"), str):
        message.timestamp_ms = max(parse_rfc3339(header["timestamp"]) or 0, 0)


def _set_body(message: Any, body: Any, kind: str | None) -> None:
    name = message.header.name
    if kind is None:
        kind = _KIND_BY_NAME.get(name) or _KIND_BY_NAME_IN_ANY_CASE.get(name.lower(), OPAQUE)
    if kind == COMMAND:
        is_whole = isinstance(body, dict) and any(part in body for part in _COMMAND_PARTS)
        _set_record(message.command, "Command", {"verb": name, **(body if is_whole else {"payload": body})})
    elif body is None and kind != STRUCTURED:
        return
    elif kind in (OPAQUE, NO_BODY) and (data := _binary(body)) is not None:
        message.opaque = data
    elif kind in TYPED_BODIES and _is_typed_body(kind, body):
        _set_record(getattr(message, kind), TYPED_BODIES[kind], body)
    else:
        _set_value(message.structured, body, 0)


def _is_typed_body(kind: str, body: Any) -> bool:
    """A reader adds `samples` to every signal update, so a body without them must not be sent as one."""
    return isinstance(body, dict) and BINARY_MARKER not in body and (kind != SIGNAL or "samples" in body)


def _fits(field: ProtobufField, value: Any) -> bool:
    if field.shape == "list":
        return isinstance(value, list) and all(_is_of(field.type, item) for item in value)
    if field.shape == "map":
        return isinstance(value, dict) and all(_is_of(field.type, item) for item in value.values())
    return _is_of(field.type, value)


def _is_of(type_name: str, value: Any) -> bool:
    if type_name == "string":
        return isinstance(value, str)
    if type_name == VALUE:
        return True
    if type_name in _INTEGER_ENDS:
        return type(value) is int and 0 <= value < _INTEGER_ENDS[type_name]
    if type_name == "bool":
        return isinstance(value, bool)
    if type_name == "double":
        return math.isfinite(value) if type(value) is float else type(value) is int and abs(value) <= 2**53
    if not isinstance(value, dict):
        return False
    if SCHEMA[type_name][-1] == EXTRA:
        return True
    fields = _FIELDS_BY_KEY[type_name]
    return all(key in fields and _fits(fields[key], item) for key, item in value.items())


def _set_record(message: Any, name: str, record: dict[str, Any]) -> None:
    message.SetInParent()
    fields = _FIELDS_BY_KEY[name]
    for key, value in record.items():
        field = fields.get(key)
        if field is not None and _fits(field, value):
            _set_field(message, field, value)
        else:
            _set_value(message.extra[key], value, 0)
    if name == "Sample":
        _fill_times(message)


def _fill_times(sample: Any) -> None:
    for text_field, ms_field in _SAMPLE_TIMES:
        text = getattr(sample, text_field)
        if text and not sample.HasField(ms_field):
            unix_ms = parse_rfc3339(text)
            if unix_ms is not None and unix_ms >= 0:
                setattr(sample, ms_field, unix_ms)


def _set_field(message: Any, field: ProtobufField, value: Any) -> None:
    if field.type not in SCHEMA and field.shape != "map":
        setattr(message, field.name, value)
        return
    target = getattr(message, field.name)
    if field.shape == "list":
        for item in value:
            _set_record(target.add(), field.type, item)
    elif field.shape == "map" and field.type == VALUE:
        for key, item in value.items():
            _set_value(target[key], item, 0)
    elif field.shape == "map":
        target.update(value)
    elif field.type == VALUE:
        _set_value(target, value, 0)
    else:
        _set_record(target, field.type, value)


def _set_value(message: Any, value: Any, depth: int) -> None:
    if isinstance(value, str):
        message.string_value = value
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise EnvelopeError(f"an envelope cannot carry the number {value}")
        message.double_value = value
    elif isinstance(value, bool):
        message.bool_value = value
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise EnvelopeError("an envelope cannot carry an integer of more than 64 bits")
        setattr(message, "int_value" if value < 2**63 else "uint_value", value)
    elif value is None:
        message.null_value = 0
    elif (data := _binary(value)) is not None:
        message.bytes_value = data
    elif depth >= DEPTH_MAX:
        raise EnvelopeError(f"an envelope cannot carry a value nested more than {DEPTH_MAX} deep")
    elif isinstance(value, dict):
        message.map_value.SetInParent()
        entries = message.map_value.fields
        for key, item in value.items():
            _set_value(entries[key], item, depth + 1)
    elif isinstance(value, list):
        message.list_value.SetInParent()
        items = message.list_value.values
        for item in value:
            _set_value(items.add(), item, depth + 1)
    else:
        raise EnvelopeError(f"an envelope cannot carry a value of type {type(value).__name__}")


def _binary(value: Any) -> bytes | None:
    """The bytes that `value` is, or holds as a binary marker. A malformed marker is an ordinary object."""
    if isinstance(value, dict) and len(value) == 1 and isinstance(marker := value.get(BINARY_MARKER), dict):
        if marker.get("encoding") != "base64":
            return None
        try:
            value = base64.b64decode(marker["data"], validate=True)
        except (KeyError, TypeError, ValueError):
            return None
    if not isinstance(value, bytes):
        return None
    if len(value) > BINARY_BYTES_MAX:
        raise EnvelopeError(f"a binary value of {len(value)} bytes is over the limit of {BINARY_BYTES_MAX}")
    return value
