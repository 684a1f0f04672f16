"""Envelopes as routes see them: `{header, identity, tags, body}`, and the kind of body on the wire."""

from typing import Any, Final

from headrace.routes.edgecommons.protobuf.reading import EnvelopeProjection, parse
from headrace.routes.edgecommons.protobuf.schema import EnvelopeError
from headrace.routes.edgecommons.protobuf.writing import build

__all__ = ["EnvelopeError", "decode", "encode", "looks_like_envelope"]

_PROJECTION: Final = EnvelopeProjection(for_sink=False)


def looks_like_envelope(payload: bytes) -> bool:
    """Whether `payload` opens as protobuf writers open an envelope: the header, and in it the name."""
    if len(payload) < 8 or payload[0] != 0x0A:
        return False
    return payload[2 if payload[1] < 0x80 else 3] == 0x0A


def decode(payload: bytes) -> tuple[dict[str, Any], str]:
    return _PROJECTION.envelope(parse(payload))


def encode(envelope: dict[str, Any], kind: str | None = None) -> bytes:
    """Without a `kind`, the header's name chooses it. A body that does not fit its kind goes as a value."""
    try:
        payload: bytes = build(envelope, kind).SerializeToString(deterministic=True)
    except EnvelopeError:
        raise
    except (TypeError, ValueError) as error:  # a key that is no string, or text that is not Unicode
        raise EnvelopeError(f"an envelope cannot carry this data: {error}") from None
    return payload
