"""Maps a signal to the NGSI-LD attribute that holds its readings.

A *shape* is an attribute instance as JSON, without its value and its time (see `model.shapes`).
"""

from functools import lru_cache
from typing import Any, Final

import msgspec

from headrace.core.reading import rank
from headrace.twins.log.changes import InstanceChange
from headrace.twins.model.entity import NULL, Instance
from headrace.twins.model.errors import NgsiError, quoted
from headrace.twins.model.expansion import expand_fragment
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import SHORTEST_SPELLING
from headrace.twins.write.checks import TIME_MIN_US, ReadingError
from headrace.twins.write.names import attribute_name

QUALITY: Final = CORE.expand("quality")
QUALITY_LENGTH_MAX: Final = 256

_CACHED_SHAPES_MAX: Final = 32
_CACHED_SHAPE_BYTES_MAX: Final = 1024
_encode: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode


class SignalAttribute:
    """The attribute's name and fixed members. All devices that have the signal share one."""

    def __init__(self, name: str, members: Instance) -> None:
        self.name = name
        self.dataset_id: str | None = members.get("datasetId")
        self._members = members
        self._shapes: dict[tuple[bytes, str | None], bytes] = {}
        self._last_quality: str | None = None
        self._last_shape = self._merged(b"", None)

    def shape(self, previous: bytes, quality: str | None) -> bytes:
        """The shape after a reading: the `previous` shape, with this signal's members and the new quality."""
        if previous is self._last_shape and quality == self._last_quality:
            return previous
        shape = self._shapes.get((previous, quality))
        if shape is None:
            shape = self._merged(previous, quality)
            if len(shape) > _CACHED_SHAPE_BYTES_MAX:
                return shape
            if len(self._shapes) >= _CACHED_SHAPES_MAX:
                self._shapes.clear()
            shape = self._shapes[previous, quality] = self._shapes.setdefault((shape, quality), shape)
        self._last_shape, self._last_quality = shape, quality
        return shape

    def _merged(self, previous: bytes, quality: str | None) -> bytes:
        old: Instance = _decode(previous) if previous else {}
        if old.get("type") != "Property":
            old = {}
        members = old | self._members
        members["observedAt"] = SHORTEST_SPELLING
        members["attrs"] = old.get("attrs", {}) | self._members.get("attrs", {})
        members.pop("expiresAt", None)  # the expiry applied to the earlier value
        return _encode(_with_quality(members, quality))


@lru_cache(maxsize=16_384)
def signal_attribute(signal: str, unit: str, dataset_id: str) -> SignalAttribute:
    """If the signal's id is not a legal attribute name, the original is kept in `signalId`."""
    attribute = attribute_name(signal)
    document: dict[str, Any] = {"type": "Property", "value": 0}
    document.update(
        {member: text for member, text in (("unitCode", unit), ("datasetId", dataset_id)) if text}
    )
    if attribute != signal:
        document["signalId"] = {"type": "Property", "value": signal}
    try:
        attributes = expand_fragment({attribute: document}, CORE, nulls=0)["attrs"]
        if not attributes:
            raise ReadingError(f"{quoted(attribute)} cannot hold readings: the broker sets it")
        [(name, [members])] = attributes.items()
        del members["value"]
        return SignalAttribute(name, members)
    except NgsiError as error:
        raise ReadingError(f"{quoted(attribute)} cannot hold readings: {error.detail}") from None
    except UnicodeError:
        raise ReadingError(f"{quoted(attribute)} cannot hold readings: it is not valid text") from None


def shape_with_quality(shape: bytes, quality: str) -> bytes:
    return _encode(_with_quality(_decode(shape), quality))


def rank_of(item: InstanceChange) -> int:
    """The earliest observation time with which a reading may replace this instance."""
    if item.rank is not None:
        return item.rank
    item.with_parts()
    if item.built is not None and "observedAt" not in item.built:
        return TIME_MIN_US
    if item.time == item.modified_at and b'"observedAt"' not in item.shape:  # replayed, with no time
        return TIME_MIN_US
    return item.time if item.time <= item.modified_at else rank(item.time, item.modified_at)


def _with_quality(members: Instance, quality: str | None) -> Instance:
    sub_attributes: dict[str, Any] = members.pop("attrs", {})
    sub_attributes.pop(QUALITY, None)
    if quality is not None:
        if len(quality) > QUALITY_LENGTH_MAX or not quality.isprintable() or quality == NULL:
            raise ReadingError(f"the quality {quoted(quality)} is not a short line of text")
        sub_attributes[QUALITY] = [{"type": "Property", "value": quality}]
    return members | {"attrs": sub_attributes} if sub_attributes else members
