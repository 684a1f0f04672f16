"""Validates a reading's time and value before it is written to a twin."""

import math
from typing import Any, Final

import msgspec

from headrace.core.reading import Reading
from headrace.twins.model.attribute_values import NO_NULLS, checked_member
from headrace.twins.model.entity import NULL, Entity
from headrace.twins.model.errors import NgsiError, quoted
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import pack, unpack

# The years 1 to 9999, which are all that a DateTime can spell.
TIME_MIN_US: Final = -62_135_596_800_000_000
TIME_MAX_US: Final = 253_402_300_799_999_999


class ReadingError(ValueError):
    """The reading cannot be part of a twin, and nothing was changed. The text says why."""


def check_readings(readings: list[Reading]) -> None:
    for reading in readings:
        check_time(reading.observed_us)
        if reading.value is not None:
            packed_value(reading.value)


def check_entity(document: dict[str, Any]) -> Entity:
    """Expands an NGSI-LD document under the core @context."""
    try:
        return expand_entity(document, CORE, NO_NULLS)
    except NgsiError as error:
        raise ReadingError(error.detail) from None


def check_time(observed_us: int) -> None:
    if not TIME_MIN_US <= observed_us <= TIME_MAX_US:
        raise ReadingError("the reading's time is outside the years 1 to 9999")


def packed_value(value: object) -> object:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ReadingError(f"the value is {value}, which JSON cannot hold")
        return value
    if value is None or value == NULL:
        raise ReadingError("the value is null, which a Property cannot hold")
    try:
        if isinstance(value, (dict, list)):
            checked_member("value", value, CORE, NO_NULLS, "reading")
        elif isinstance(value, str):
            value.encode()
        packed = pack(value)
        if packed is value or unpack(packed) == value:
            return packed
    except NgsiError as error:
        raise ReadingError(error.detail) from None
    except (TypeError, ValueError, msgspec.MsgspecError):
        pass
    shown = "a number of thousands of digits" if isinstance(value, int) else quoted(value)
    raise ReadingError(f"the value is not plain JSON: {shown}")
