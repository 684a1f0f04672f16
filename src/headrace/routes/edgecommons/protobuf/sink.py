"""An envelope as Kafka and Kinesis consumers of an edgecommons site expect it."""

from collections.abc import Mapping
from typing import Any, Final, Literal

import msgspec

from headrace.routes.edgecommons.protobuf.reading import EnvelopeProjection, parse

_WIRE_KIND: Final = "edgecommons-protobuf-v1"
_PROJECTION: Final = EnvelopeProjection(for_sink=True)


def sink_record(
    payload: bytes, payload_format: Literal["json", "protobuf"], extra: Mapping[str, str] | None = None
) -> tuple[bytes, dict[str, str]]:
    """The record's value, and its metadata with `extra`. Raises `EnvelopeError` if it is no envelope."""
    envelope, kind = _PROJECTION.envelope(parse(payload))
    metadata = {**_metadata(envelope, kind, payload_format), **(extra or {})}
    if payload_format == "protobuf":
        return payload, metadata
    if kind:
        envelope["body_case"] = kind
    envelope["sink_metadata"] = metadata
    return msgspec.json.encode(envelope), metadata


def _metadata(envelope: dict[str, Any], kind: str, payload_format: str) -> dict[str, str]:
    header, identity = envelope["header"], envelope.get("identity", {})
    entries = {
        "edgecommons.wireKind": _WIRE_KIND,
        "edgecommons.originalWireKind": _WIRE_KIND if payload_format == "json" else "",
        "edgecommons.sink.payloadFormat": payload_format,
        "edgecommons.header.name": header["name"],
        "edgecommons.header.version": header["version"],
        "edgecommons.bodyCase": kind,
        "edgecommons.identity.path": identity.get("path"),
        "edgecommons.identity.component": identity.get("component"),
        "edgecommons.identity.instance": identity.get("instance"),
        "edgecommons.tags.present": "true" if "tags" in envelope else "false",
        "content-type": envelope.get("content_type"),
    }
    return {key: value for key, value in entries.items() if value}
