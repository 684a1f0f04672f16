"""The attribute that a series' readings become, without the value and the time. Devices share these."""

from functools import lru_cache
from typing import Any, Final

import msgspec

from headrace.twins.errors import NgsiError, quoted
from headrace.twins.expansion import expand_fragment
from headrace.twins.history.shapes import SHORTEST_SPELLING, unpack
from headrace.twins.jsonld.context import CORE
from headrace.twins.model import NULL, Instance
from headrace.twins.readings.checks import ReadingError
from headrace.twins.times import format_instant

QUALITY_LENGTH_MAX: Final = 256

_QUALITY: Final = CORE.expand("quality")
_PLAIN_MEMBERS: Final = frozenset({"unitCode", "datasetId", "valueType"})
_FROM_THE_SAMPLE: Final = frozenset({"type", "value", "observedAt"})
_QUALITIES_CACHED_MAX: Final = 32


class Form:
    def __init__(self, name: str, members: Instance) -> None:
        self.name = name
        self.dataset_id: str | None = members.get("datasetId")
        self._members = members
        self._shapes: dict[str | None, bytes] = {}

    def shape(self, quality: str | None) -> bytes:
        shape = self._shapes.get(quality)
        if shape is None:
            if quality is not None and (
                len(quality) > QUALITY_LENGTH_MAX or not quality.isprintable() or quality == NULL
            ):
                raise ReadingError(f"the quality {quoted(quality)} is not a short line of text")
            if len(self._shapes) >= _QUALITIES_CACHED_MAX:
                self._shapes.clear()
            members = self._with_quality(quality) | {"observedAt": SHORTEST_SPELLING}
            shape = self._shapes[quality] = msgspec.json.encode(members)
        return shape

    def instance(self, value: object, time: int, quality: str | None) -> Instance:
        """`value` is packed."""
        instance = {"type": "Property", "value": unpack(value), "observedAt": format_instant(time)}
        instance.update(self._with_quality(quality))
        return instance

    def _with_quality(self, quality: str | None) -> Instance:
        if quality is None:
            return self._members
        sub_attributes = self._members.get("attrs", {}) | {_QUALITY: [{"type": "Property", "value": quality}]}
        return self._members | {"attrs": sub_attributes}


@lru_cache(maxsize=16_384)
def form_of(attribute: str, extras: bytes) -> Form:
    """`extras` is a JSON object."""
    document: dict[str, Any] = {"type": "Property", "value": 0}
    for member, value in msgspec.json.decode(extras).items():
        if member in _FROM_THE_SAMPLE:
            raise ReadingError(f"{member} comes from each sample, and cannot be a constant of {attribute}")
        document[member] = value if member in _PLAIN_MEMBERS else {"type": "Property", "value": value}
    try:
        attributes = expand_fragment({attribute: document}, CORE, nulls=0)["attrs"]
    except NgsiError as error:
        raise ReadingError(f"{quoted(attribute)} cannot hold readings: {error.detail}") from None
    if not attributes:
        raise ReadingError(f"{quoted(attribute)} cannot hold readings: the broker sets it")
    [(name, [members])] = attributes.items()
    del members["value"]
    return Form(name, members)
