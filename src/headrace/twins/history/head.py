"""The head: history that is in the journal and in memory, and not yet in blocks.

The loop only ever appends to a head, so a thread may read one at any time. A head is frozen between two
stamps, and then flushed whole. So the instances of a series that share a stamp are numbered together,
and an instanceId is the same before a flush, after it, and after a crash.
"""

from collections.abc import Callable
from typing import Any, Final

from headrace.twins.log.changes import DELETED, HISTORY_ONLY, Change

ROW_WIDTH: Final = 4  # the time, the stamp, the packed value and the shape

# A head's size is in instances, of about 90 bytes each. Whatever else it holds is counted in that unit.
SIZE_MAX: Final = 160_000
_BYTES_PER_INSTANCE: Final = 90
_SERIES_SIZE: Final = 2
_ENTITY_SIZE: Final = 3


class SeriesHead:
    def __init__(self, name: str, dataset_id: str | None) -> None:
        self.name = name
        self.dataset_id = dataset_id
        self.rows: list[Any] = []
        self.shape = b""
        self.replacing: list[int] | None = None  # the rows that supersede earlier ones of their time


class EntityHead:
    def __init__(self, types: list[str], at: int) -> None:
        self.types = types
        self.first_at = self.last_at = at
        self.has_lived = False
        self.deleted_at: int | None = None
        self.expires_at: str | None = None
        self.series: dict[object, SeriesHead] = {}


class Head:
    def __init__(self, first_offset: int) -> None:
        self.first_offset = self.end_offset = first_offset  # in the journal; the end is set as it is frozen
        self.size = self._at = 0
        self._stamp: object = 0  # `_at` as one object, which its rows share
        self.namespaces: dict[str, dict[str, EntityHead]] = {}

    def add(self, change: Change) -> None:
        entity = self._entity(change)
        if change.at != self._at:
            self._at = self._stamp = change.at
        for instance in change.instances:
            if not instance.is_recorded:
                continue
            name, dataset_id, value, shape = (
                instance.name,
                instance.dataset_id,
                instance.value,
                instance.shape,
            )
            label: object = name if dataset_id is None else (name, dataset_id)
            series = entity.series.get(label)
            if series is None:
                series = entity.series[label] = SeriesHead(name, dataset_id)
                self.size += _SERIES_SIZE
            if shape is not series.shape and shape != series.shape:
                series.shape = shape
                self.size += len(shape) // _BYTES_PER_INSTANCE
            rows = series.rows
            if instance.replaces:
                if series.replacing is None:
                    series.replacing = []
                series.replacing.append(len(rows) // ROW_WIDTH)
            rows.append(instance.time)
            rows.append(self._stamp)
            rows.append(value)
            rows.append(series.shape)
            self.size += 1
            if isinstance(value, (str, bytes)):
                self.size += len(value) // _BYTES_PER_INSTANCE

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
        self._on_frozen = on_frozen

    def add(self, change: Change) -> None:
        if change.at > self.last_stamp:
            self.last_stamp = change.at
            if self.active.size >= SIZE_MAX:
                self.freeze(change.offset)
        self.active.add(change)

    def freeze(self, next_offset: int) -> None:
        """Whatever is added later must have a later stamp."""
        if next_offset > self.active.first_offset:
            self.active.end_offset = next_offset
            self.frozen.append(self.active)
            self.active = Head(next_offset)
            self._on_frozen()
