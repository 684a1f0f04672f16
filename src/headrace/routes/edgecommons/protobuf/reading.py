"""From a parsed envelope to plain data. Protobuf's parser has already bounded the depth."""

import base64
import math
from collections.abc import Callable
from typing import Any, Final

from headrace.routes.edgecommons import uns
from headrace.routes.edgecommons.protobuf.schema import (
    BINARY_BYTES_MAX,
    BINARY_MARKER,
    COMMAND,
    EXTRA,
    NO_BODY,
    OPAQUE,
    SCHEMA,
    STRUCTURED,
    TYPED_BODIES,
    VALUE,
    EnvelopeError,
    camel_case,
    envelope_class,
)
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.formats.protobuf_descriptors import ONEOF, ProtobufField

_ALWAYS_SHOWN: Final[dict[str, tuple[str, Callable[[], Any]]]] = {
    "SignalUpdate": ("samples", list),
    "Signal": ("id", str),
    "Connectivity": ("connected", bool),
    "MetricValue": ("value", float),
}

Convert = Callable[[Any], Any]


def parse(payload: bytes) -> Any:
    envelope = envelope_class()()
    try:
        envelope.MergeFromString(payload)
    except Exception as error:  # DecodeError, whose module is imported only on first use
        raise EnvelopeError(f"not a protobuf envelope: {error}") from None
    return envelope


def binary_marker(data: bytes) -> dict[str, Any]:
    if len(data) > BINARY_BYTES_MAX:
        raise EnvelopeError(f"a binary value of {len(data)} bytes is over the limit of {BINARY_BYTES_MAX}")
    return {BINARY_MARKER: {"encoding": "base64", "length": len(data), "data": _base64(data)}}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


class EnvelopeProjection:
    """Turns envelopes into plain data, either for routes or, with the wire's own field names, for sinks."""

    def __init__(self, for_sink: bool) -> None:
        self._for_sink = for_sink
        self._fields: dict[str, dict[int, tuple[str, Convert | None]]] = {}
        for name, fields in SCHEMA.items():
            wire_names = for_sink or name == "BodySchema"
            self._fields[name] = {
                field.number: (field.name if wire_names else camel_case(field.name), self._converter(field))
                for field in fields
            }

    def envelope(self, parsed: Any) -> tuple[dict[str, Any], str]:
        """The plain data, and the kind of its body."""
        result: dict[str, Any] = {"header": self._header(parsed.header)}
        if parsed.HasField("identity"):
            result["identity"] = self._identity(parsed.identity)
        tags = parsed.tags
        if tags:
            result["tags"] = self._values(tags)
        kind: str = parsed.WhichOneof(ONEOF) or NO_BODY
        content_type = parsed.content_type
        if content_type or kind == OPAQUE:
            result["content_type"] = content_type or "application/octet-stream"
        if parsed.content_encoding:
            result["content_encoding"] = parsed.content_encoding
        if parsed.HasField("schema") and parsed.schema.ByteSize():
            result["schema"] = self._record("BodySchema", parsed.schema)
        result["body"] = None if kind == NO_BODY else self._body(kind, getattr(parsed, kind))
        return result, kind

    def _header(self, header: Any) -> dict[str, Any]:
        name, version, unix_ms = header.name, header.version, header.timestamp_ms
        if not name or not version:
            raise EnvelopeError("the envelope has no header with a name and a version")
        result = {
            "name": name,
            "version": version,
            "timestamp": rfc3339(unix_ms),
            "timestamp_ms": unix_ms,
            "uuid": header.uuid,
        }
        if header.HasField("correlation_id"):
            result["correlation_id"] = header.correlation_id
        elif not self._for_sink:
            result["correlation_id"] = None
        if header.HasField("reply_to"):
            result["reply_to"] = header.reply_to
        return result

    def _identity(self, identity: Any) -> dict[str, Any]:
        hier = [{"level": entry.level, "value": entry.value} for entry in identity.hier[:]]
        component, instance = identity.component, identity.instance
        if not hier or not component:
            raise EnvelopeError("the envelope's identity needs a hierarchy and a component")
        for entry in hier:
            if not entry["level"] or not entry["value"]:
                raise EnvelopeError("the envelope's identity has an empty level or value")
        if instance in uns.CLASSES:
            raise EnvelopeError(f"the envelope's instance {instance!r} is the name of a topic class")
        path = identity.path or "/".join([entry["value"] for entry in hier])
        result = {"hier": hier, "path": path, "component": component}
        if instance or self._for_sink:
            result["instance"] = instance
        return result

    def _body(self, kind: str, body: Any) -> Any:
        if kind == STRUCTURED:
            return self._value(body)
        if kind == OPAQUE:
            return self._bytes(body)
        record = self._record(TYPED_BODIES[kind], body)
        if kind == COMMAND and not self._for_sink and record.keys() - {"verb"} == {"payload"}:
            return record["payload"]
        return record

    def _record(self, name: str, message: Any) -> dict[str, Any]:
        fields = self._fields[name]
        result: dict[str, Any] = {}
        for descriptor, value in message.ListFields():  # the set fields by number, so `extra` comes last
            key, convert = fields[descriptor.number]
            if convert is None:
                result[key] = value
            elif key == EXTRA.name:
                result.update(convert(value))
            else:
                result[key] = convert(value)
        shown = _ALWAYS_SHOWN.get(name)
        if shown is not None and shown[0] not in result:
            result[shown[0]] = shown[1]()
        return result

    def _converter(self, field: ProtobufField) -> Convert | None:
        name = field.type
        if field.shape == "map":
            return self._values if name == VALUE else dict
        if field.shape == "list":
            return lambda items: [self._record(name, item) for item in items[:]]
        if name == VALUE:
            return self._value
        if name in SCHEMA:
            return lambda message: self._record(name, message)
        return _finite if name == "double" else None

    def _values(self, entries: Any) -> dict[str, Any]:
        # Protobuf hands a map back in an order that changes from run to run.
        return {key: self._value(entries[key]) for key in sorted(entries)}

    def _value(self, value: Any) -> Any:
        kind = value.WhichOneof(ONEOF)
        if kind == "double_value":
            return _finite(value.double_value)
        if kind == "map_value":
            return self._values(value.map_value.fields)
        if kind == "list_value":
            return [self._value(item) for item in value.list_value.values[:]]
        if kind == "bytes_value":
            return self._bytes(value.bytes_value)
        return None if kind is None or kind == "null_value" else getattr(value, kind)

    def _bytes(self, data: bytes) -> Any:
        return _base64(data) if self._for_sink else binary_marker(data)
