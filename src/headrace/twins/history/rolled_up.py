"""Refuses a reading that would replace a rolled-up sample, so that its route makes it a dead letter."""

from functools import lru_cache
from typing import Final

import numpy as np

from headrace.core.calendars import DAY_US
from headrace.twins.history import tiers
from headrace.twins.history.columns import Array
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.store import EntityHistory
from headrace.twins.log.changes import READING, Change
from headrace.twins.model.errors import Conflict, quoted
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant

_REMEMBERED_MAX: Final = 1024


class RolledUpCheck:
    """It reads the store on the loop, but only for old samples, and once for a series' day."""

    def __init__(self, maintenance: Maintenance) -> None:
        self._maintenance = maintenance
        self._steps = maintenance.steps
        self._record = lru_cache(_REMEMBERED_MAX)(self._read_record)
        self._spans = lru_cache(_REMEMBERED_MAX)(self._read_spans)

    def check(self, changes: list[Change]) -> None:
        """Raises `Conflict`."""
        for change in changes:
            if change.operation == READING:
                self._check(change)

    def _check(self, change: Change) -> None:
        for item in change.instances:
            if not (item.replaces and item.is_recorded and item.time < self._maintenance.rolled_up_before):
                continue
            if self._steps != self._maintenance.steps:
                self._steps = self._maintenance.steps
                self._record.cache_clear()
                self._spans.cache_clear()
            spans = self._spans(change.namespace, change.id, item.name, item.dataset_id, item.time // DAY_US)
            if len(spans) and ((spans[0] <= item.time) & (item.time <= spans[1])).any():
                raise Conflict(
                    f"{quoted(CORE.compact(item.name))} is rolled up at {format_instant(item.time)}, so no "
                    "reading can replace a sample there; use `headrace twins replace-range`, or "
                    "`delete-range` and then redrive"
                )

    def _read_record(self, namespace: str, entity_id: str) -> EntityHistory | None:
        records = list(self._maintenance.quick_reader().entities(namespace, [entity_id], (), "", False))
        return records[0] if records and records[0].tiers else None

    def _read_spans(
        self, namespace: str, entity_id: str, name: str, dataset_id: str | None, day: int
    ) -> Array:
        """The first and the last sample times of that day's rolled-up buckets, as two rows.
        It may be empty.
        """
        if (record := self._record(namespace, entity_id)) is None:
            return np.zeros(0)
        found = []
        for own_name, own_dataset_id, key in record.series:
            if (own_name, own_dataset_id) == (name, dataset_id):
                reader = self._maintenance.quick_reader()
                for _, (rows, _) in tiers.read(reader, record, key, day * DAY_US, (day + 1) * DAY_US):
                    own = rows[rows["start"] // DAY_US == day]
                    found.append(np.stack([own["first_time"], own["last_time"]]))
        return np.concatenate(found, axis=1) if found else np.zeros(0)
