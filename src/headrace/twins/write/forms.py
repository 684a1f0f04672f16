"""The attribute that a signal's readings become, without the value and the time.

Devices share these *forms*.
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

_SHAPES_KEPT_MAX: Final = 32
_SHAPE_KEPT_BYTES_MAX: Final = 1024
_encode: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode


class Form:
    def __init__(self, name: str, members: Instance) -> None:
        self.name = name
        self.dataset_id: str | None = members.get("datasetId")
        self._members = members
        self._shapes: dict[tuple[bytes, str | None], bytes] = {}
        self._last_quality: str | None = None
        self._last_shape = self._merged(b"", None)

    def shape(self, previous: bytes, quality: str | None) -> bytes:
        """A reading sets the value, the time and the quality. The rest of the `previous` shape is kept."""
        if previous is self._last_shape and quality == self._last_quality:
            return previous
        shape = self._shapes.get((previous, quality))
        if shape is None:
            shape = self._merged(previous, quality)
            if len(shape) > _SHAPE_KEPT_BYTES_MAX:
                return shape
            if len(self._shapes) >= _SHAPES_KEPT_MAX:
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
        members.pop("expiresAt", None)  # it was the earlier value's
        return _encode(_with_quality(members, quality))


@lru_cache(maxsize=16_384)
def form_of(signal: str, unit: str, dataset_id: str) -> Form:
    """A signal that had to be renamed is kept as `signalId`."""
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
        return Form(name, members)
    except NgsiError as error:
        raise ReadingError(f"{quoted(attribute)} cannot hold readings: {error.detail}") from None
    except UnicodeError:
        raise ReadingError(f"{quoted(attribute)} cannot hold readings: it is not valid text") from None


def shape_with_quality(shape: bytes, quality: str) -> bytes:
    return _encode(_with_quality(_decode(shape), quality))


def rank_of(item: InstanceChange) -> int:
    """A reading that was observed before this does not replace the instance."""
    if item.rank is not None:
        return item.rank
    item.split()
    if item.built is not None and "observedAt" not in item.built:
        return TIME_MIN_US
    if item.time == item.modified_at and b'"observedAt"' not in item.shape:  # as the journal gives it back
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
