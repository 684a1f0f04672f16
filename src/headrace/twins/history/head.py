"""The head: history that is in the journal and in memory, and not yet in blocks.

The loop only appends to a head, so a thread may read one at any time. A *stamp* is the time at which an
instance was recorded. A head is frozen between two stamps, and then flushed whole. So the instances of a
series that share a stamp are numbered together, and an instanceId is the same before a flush, after it, and
after a crash.
"""

import struct
from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from headrace.twins.history.columns import BOOLEAN, EXACT_INTEGER_MAX, FLOAT, INTEGER, OTHER
from headrace.twins.log.changes import DELETED, HISTORY_ONLY, Change, InstanceChange

# A head's size is in instances, of about 90 bytes each. Whatever else it holds is counted in that unit.
SIZE_MAX: Final = 160_000
_BYTES_PER_INSTANCE: Final = 90
_SERIES_SIZE: Final = 2
_ENTITY_SIZE: Final = 3

# A row's members and their `struct` codes. The `number` of the kind OTHER is an index into `Head.objects`.
ROW_NAMES: Final = ("time", "stamp", "number", "series", "shape", "kind", "replaces", "nanos")
ROW_CODES: Final = "qqdiiB?h"
ROW_BYTES: Final = 40
_pack_row: Final = struct.Struct(ROW_CODES).pack_into


@mypyc_attr(acyclic=True)
class EntityHead:
    def __init__(self, types: list[str], at: int) -> None:
        self.types = types
        self.first_at = self.last_at = at
        self.has_lived = False  # whether the twin itself changed, and not only its history
        self.deleted_at: int | None = None
        self.expires_at: str | None = None
        # Each series' number in the head, by the attribute's name, or by that and a datasetId.
        self.series: dict[Any, int] = {}


class Head:
    """Instances as rows of one buffer, in the order of arrival, so that a write touches little memory."""

    def __init__(self, first_offset: int) -> None:
        self.first_offset = self.end_offset = first_offset  # in the journal; the end is set as it is frozen
        self.size = self.series_count = 0
        self.namespaces: dict[str, dict[str, EntityHead]] = {}
        self.shapes: list[bytes] = []  # a shape is an instance's JSON without its value and times
        self.objects: list[object] = []  # the packed values that a double cannot hold
        self._shape_indexes: dict[bytes, int] = {}
        self._buffer = bytearray()
        self._count = 0

    def rows(self) -> memoryview:
        """The rows so far. The shapes and objects that they refer to were added before them."""
        end = self._count * ROW_BYTES
        return memoryview(self._buffer)[:end]

    def load_rows(self, rows: bytes) -> None:
        """For a copy of another process's head."""
        self._buffer, self._count = bytearray(rows), len(rows) // ROW_BYTES

    def add(self, change: Change) -> None:
        series = self._entity(change).series
        for instance in change.instances:
            if not instance.is_recorded:
                continue
            label = instance.name if instance.dataset_id is None else (instance.name, instance.dataset_id)
            number = series.get(label)
            if number is None:
                self.series_count += 1
                number = series[label] = self.series_count - 1
                self.size += _SERIES_SIZE
            self._add_row(number, instance, change.at)

    def _add_row(self, series: int, instance: InstanceChange, stamp: int) -> None:
        shape = self._shape_indexes.get(instance.shape)
        if shape is None:
            shape = self._shape_indexes[instance.shape] = len(self.shapes)
            self.shapes.append(instance.shape)
            self.size += 1 + len(instance.shape) // _BYTES_PER_INSTANCE
        value: object = instance.value
        kind = _kind_of(value)
        if kind == OTHER:
            self.size += len(value) // _BYTES_PER_INSTANCE if isinstance(value, (str, bytes)) else 0
            self.objects.append(value)
            value = len(self.objects) - 1
        start = self._count * ROW_BYTES
        if start == len(self._buffer):  # a new one, since threads may be reading this one
            self._buffer = self._buffer + bytes((self._count + 256) * ROW_BYTES)
        _pack_row(
            self._buffer,
            start,
            instance.time,
            stamp,
            value,
            series,
            shape,
            kind,
            instance.replaces,
            instance.nanos,
        )
        self._count += 1
        self.size += 1

    def _entity(self, change: Change) -> EntityHead:
        entities = self.namespaces.get(change.namespace)
        if entities is None:
            entities = self.namespaces[change.namespace] = {}
        entity = entities.get(change.id)
        if entity is None:
            entity = entities[change.id] = EntityHead(change.types, change.at)
            self.size += _ENTITY_SIZE
        elif change.types is not entity.types and change.types != entity.types:
            entity.types = list(dict.fromkeys(entity.types + change.types))
        entity.last_at = change.at
        if change.effect == HISTORY_ONLY:
            entity.expires_at = change.expires_at or entity.expires_at
        else:
            entity.has_lived = True
            entity.deleted_at = change.at if change.effect == DELETED else None
        return entity


class Heads:
    """The head that grows, and those that wait for their flush."""

    def __init__(self, first_offset: int, on_frozen: Callable[[], None]) -> None:
        self.active = Head(first_offset)
        self.frozen: list[Head] = []
        self.last_stamp = 0
        self.size_max = SIZE_MAX  # less where shards share a process
        self._on_frozen = on_frozen

    def add(self, change: Change) -> None:
        if change.at > self.last_stamp:
            self.last_stamp = change.at
            if self.active.size >= self.size_max:
                self.freeze(change.offset)
        self.active.add(change)

    def freeze(self, next_offset: int) -> None:
        """Whatever is added later must have a later stamp."""
        if next_offset > self.active.first_offset:
            self.active.end_offset = next_offset
            self.frozen.append(self.active)
            self.active = Head(next_offset)
            self._on_frozen()


def _kind_of(value: object) -> int:
    if isinstance(value, float):
        return FLOAT
    if isinstance(value, bool):
        return BOOLEAN
    return INTEGER if isinstance(value, int) and abs(value) < EXACT_INTEGER_MAX else OTHER
