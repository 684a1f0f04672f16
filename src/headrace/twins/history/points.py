"""Single instances, for the answers and the filters that look at each one."""

import zlib
from collections.abc import Iterator
from itertools import repeat
from operator import itemgetter
from typing import Any, Final

import msgspec
import numpy as np

from headrace.twins.history.columns import Columns, columns_of
from headrace.twins.history.scan import InstanceRange, Series
from headrace.twins.history.window import ANY_TIME
from headrace.twins.model.entity import Instance
from headrace.twins.model.shapes import join

# The moment that the query is about, the series' tag, the ordinal, the packed value, the shape, and then
# the stored time and stamp.
Point = tuple[int, int, int, Any, Instance, int, int]

INSTANCES_PER_ANSWER: Final = 200_000
# A shape with this member gives the start of its instances' ids, which otherwise comes from their stamps.
ID_PREFIX: Final = "idPrefix"

_INSTANCE_URN: Final = "urn:ngsi-ld:Instance:"
_FIRST_POINTS: Final = 16
# The value of a reading that has only a quality, since NGSI-LD forbids a bare null.
_JSON_NULL: Final = b'{"@type":"@json","@value":null}'

time_of: Final = itemgetter(0)


def tag_of(entity_id: str, series: Series) -> int:
    """It tells apart the ids of instances that were recorded together."""
    return zlib.crc32(msgspec.msgpack.encode((entity_id, series.name, series.dataset_id)))


def points_of(columns: Columns, tag: int, wanted: InstanceRange, backwards: bool) -> Iterator[Point]:
    """Converts in growing batches, so that a caller who stops early pays for few."""
    columns = columns[::-1] if backwards else columns
    start, count = 0, _FIRST_POINTS
    while start < len(columns):
        some = columns[start : start + count]
        shapes = [msgspec.json.decode(shape) for shape in some.shapes]
        yield from zip(
            wanted.moments(some).tolist(),
            repeat(tag),
            some.ordinals.tolist(),
            some.values(),
            map(shapes.__getitem__, some.shape_indexes.tolist()),
            some.times.tolist(),
            some.stamps.tolist(),
        )
        start, count = start + count, count * 8


def columns_at_moments(points: list[Point]) -> Columns:
    """The points as columns, with each one's queried time property as its time."""
    moments, _, _, values, shapes, _, stamps = zip(*points, strict=True)
    keys = np.zeros(len(points), np.int64)
    return columns_of(keys, moments, stamps, values, list(map(msgspec.json.encode, shapes)))


def instance_of(point: Point) -> Instance:
    _, tag, _, value, shape, time, stamp = point
    instance = join(shape, time, stamp, _JSON_NULL if value is None else value)
    if tag >= 0:  # else it is another broker's
        instance.pop(ID_PREFIX, None)
        instance["instanceId"] = instance_id(point)
    return instance


def instance_id(point: Point) -> str:
    _, tag, ordinal, _, shape, _, stamp = point
    prefix = shape.get(ID_PREFIX) or f"{stamp:x}.{tag:x}"
    return f"{_INSTANCE_URN}{prefix}-{ordinal}"


def parse_instance_id(text: str) -> tuple[int | None, int] | None:
    """The stamp, if the id tells it, and the ordinal."""
    prefix, _, ordinal = text.removeprefix(_INSTANCE_URN).partition("-")
    stamp, has_stamp, _ = prefix.partition(".")
    try:
        parsed = int(stamp, 16), int(ordinal)
    except ValueError:
        return None
    if not all(0 <= number < 2**60 for number in parsed):
        return None
    return parsed[0] if has_stamp else None, parsed[1]


def moment_of(time_property: str, shape: Instance, time: int, stamp: int) -> int | None:
    """None if the instance has no such time (4.11)."""
    if time_property == ANY_TIME:
        return time
    if time_property == "modifiedAt":
        return int(shape.get("modifiedAt", stamp))
    if time_property == "createdAt":
        return None if "deletedAt" in shape else stamp
    if time_property not in shape:
        return None
    return time if time_property == "observedAt" else stamp
