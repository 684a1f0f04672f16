"""Deletes a time range of history, or puts readings in its place."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Final, NamedTuple

import numpy as np

from headrace.core.reading import Reading, quality_with_value
from headrace.core.turns import Turns
from headrace.twins.calls import Call
from headrace.twins.history import tiers
from headrace.twins.history.columns import Array, Columns
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.rights import history_test
from headrace.twins.history.store import Bounds, EntityHistory, HistoryReader, SeriesName
from headrace.twins.log.batches import TEMPORAL_TOPIC
from headrace.twins.log.changes import HISTORY_ONLY, Change, InstanceChange
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.entity import DEFAULT_DATASET, SCOPE, Instance
from headrace.twins.model.errors import BadRequestData, ResourceNotFound
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant, parse_instant
from headrace.twins.query.entity_query import Selector
from headrace.twins.write.checks import ReadingError, check_time, packed_value
from headrace.twins.write.entities import Entities
from headrace.twins.write.readings import Readings
from headrace.twins.write.signals import signal_attribute

DELETE_RANGE: Final = "deleteRangeTemporal"
REPLACE_RANGE: Final = "replaceRangeTemporal"
READINGS_MAX: Final = 50_000

_ENTITIES_PER_STEP: Final = 32
_NO_LIMIT: Final = 2**62


class TimeSpan(NamedTuple):
    start: int  # included
    end: int  # not included


@dataclass
class Replacement:
    """Readings that replace all samples of `series` in the span. A series with no readings is cleared."""

    entity_id: str
    span: TimeSpan
    series: set[SeriesName]
    readings: list[Reading]
    entity_type: str = ""  # for an entity that has no history yet


def series_of(reading: Reading) -> SeriesName:
    """Raises `ReadingError`."""
    form = signal_attribute(reading.signal, reading.unit, reading.dataset_id)
    return form.name, form.dataset_id


class Corrections:
    def __init__(
        self, maintenance: Maintenance, journal: TwinJournal, entities: Entities, readings: Readings
    ) -> None:
        self._maintenance = maintenance
        self._journal = journal
        self._entities = entities
        self._readings = readings

    async def check(
        self, call: Call, selector: Selector, names: frozenset[str], dataset: str | None, span: TimeSpan
    ) -> list[str]:
        """The entities that `delete` would change. It raises unless it may change them all."""
        may_write = await history_test(self._entities, call, "write", [selector])
        keys_of = partial(_keys_of, names=names, dataset=dataset)

        def find(reader: HistoryReader) -> list[str]:
            found = []
            for record in reader.entities(call.namespace, selector.ids or None, (), "", False):
                reader.check()
                if selector.matches({"id": record.id, "type": record.types}) and (keys := keys_of(record)):
                    if not may_write(record.id, record.types):
                        raise call.refusal("write")
                    tiers.check_edges(reader, record, keys, *span)
                    found.append(record.id)
            return found

        return await self._maintenance.edit(lambda rewriter: find(rewriter.reader))

    async def delete(
        self, call: Call, selector: Selector, names: frozenset[str], dataset: str | None, span: TimeSpan
    ) -> int:
        """Returns the number of samples deleted. Empty `names` or a `dataset` of None mean all.

        Each entity changes in one commit, and none does unless all may.
        """

        def delete_some(rewriter: Rewriter, ids: list[str]) -> int:
            records = rewriter.reader.entities(call.namespace, ids, (), "", False)
            return _delete(rewriter, [(each, _keys_of(each, names, dataset)) for each in records], span)

        left = iter(ids := await self.check(call, selector, names, dataset, span))
        if not ids:
            raise nothing_to_delete()
        count = 0
        while some := list(islice(left, _ENTITIES_PER_STEP)):
            count += await self._maintenance.edit(partial(delete_some, ids=some))
            for entity_id in some:
                self._announce(call, DELETE_RANGE, entity_id, span, sorted(names))
        return count

    async def replace(self, call: Call, replacement: Replacement, is_dry_run: bool = False) -> int:
        """Replaces the span in one commit. Returns the number of samples that were there."""
        namespace, entity_id, span = call.namespace, replacement.entity_id, replacement.span
        if replacement.entity_type:
            self._entities.applier.tenants.ensure(namespace)
        instances, turns = [], Turns()
        for reading in replacement.readings:
            instances.append(_instance(reading, span))
            await turns.give_way()

        may_write = await history_test(self._entities, call, "write", [Selector(ids=[entity_id])])

        def delete(rewriter: Rewriter) -> tuple[list[str], int, bool]:
            record = next(rewriter.reader.entities(namespace, [entity_id], (), "", False), None)
            if record is None and not replacement.entity_type:
                raise ResourceNotFound(f"there is no history of {entity_id}")
            types = [CORE.expand(replacement.entity_type)] if record is None else record.types
            if not may_write(entity_id, types):
                raise call.refusal("write")
            if record is None:
                return types, 0, True
            keys = [
                key for name, dataset_id, key in record.series if (name, dataset_id) in replacement.series
            ]
            return types, _delete(rewriter, [(record, keys)], span), False

        if is_dry_run:  # its update goes to a rewriter that nobody commits
            return (await self._maintenance.edit(lambda rewriter: delete(Rewriter(rewriter.reader))))[1]
        await self._entities.load(namespace, [entity_id])
        types, count, is_new = await self._maintenance.edit(delete)
        self._announce(call, REPLACE_RANGE, entity_id, span, sorted({name for name, _ in replacement.series}))
        if instances:
            change = Change(namespace, entity_id, types, REPLACE_RANGE, HISTORY_ONLY, self._journal.now())
            change.instances = instances
            for item in instances:
                item.created_at = item.modified_at = change.at
            self._journal.append(change)
            self._maintenance.add(change)
            self._update_twin(call, replacement, is_new)
        return count

    def _update_twin(self, call: Call, replacement: Replacement, may_create: bool) -> None:
        """Each series' last reading becomes the current value, unless that is a later one."""
        entity = self._entities.get(call.namespace, replacement.entity_id)
        entity_type = replacement.entity_type if entity is None else CORE.compact(entity["type"][0])
        attributes = {} if entity is None else entity["attrs"]
        in_order = sorted(replacement.readings, key=lambda reading: reading.observed_us)
        current = []
        for (name, dataset_id), last in {series_of(each): each for each in in_order}.items():
            held = [each for each in attributes.get(name, ()) if each.get("datasetId") == dataset_id]
            if all(_time_of(each) <= last.observed_us for each in held):
                last.current_only, last.history_only, last.replaces = True, False, False
                current.append(last)
        if current and (entity is not None or may_create):
            with suppress(ReadingError):  # the twin is at a limit; its history is corrected all the same
                self._readings.write(call.namespace, replacement.entity_id, entity_type, current)

    def _announce(self, call: Call, operation: str, entity_id: str, span: TimeSpan, names: list[str]) -> None:
        details: dict[str, Any] = {"from": format_instant(span.start), "to": format_instant(span.end)}
        details |= {"attributes": [CORE.compact(name) for name in names]} if names else {}
        self._journal.announce(call.namespace, TEMPORAL_TOPIC, operation, entity_id, details)


def in_parts(whole: Replacement, count: int) -> Iterator[Replacement]:
    """Consecutive spans of about that many readings each. Readings that share a time stay together."""
    readings, (start, end) = sorted(whole.readings, key=lambda each: each.observed_us), whole.span
    first = 0
    while start < end:
        following = min(first + count, len(readings))
        while 0 < following < len(readings) and (
            readings[following].observed_us == readings[following - 1].observed_us
        ):
            following += 1
        edge = readings[following].observed_us if following < len(readings) else end
        some = readings[first:following]
        yield Replacement(whole.entity_id, TimeSpan(start, edge), whole.series, some, whole.entity_type)
        first, start = following, edge


def nothing_to_delete() -> ResourceNotFound:
    return ResourceNotFound("no history has such an entity and attribute")


def _keys_of(record: EntityHistory, names: frozenset[str], dataset: str | None) -> list[int]:
    return [
        key
        for name, dataset_id, key in record.series
        if (name in names if names else name != SCOPE) and dataset in (None, dataset_id or DEFAULT_DATASET)
    ]


def _time_of(instance: Instance) -> int:
    return parse_instant(instance["observedAt"]) if "observedAt" in instance else int(instance["modifiedAt"])


def _instance(reading: Reading, span: TimeSpan) -> InstanceChange:
    try:
        check_time(reading.observed_us)
        if not span.start <= reading.observed_us < span.end:
            raise ReadingError(f"the sample of {format_instant(reading.observed_us)} is outside the range")
        form = signal_attribute(reading.signal, reading.unit, reading.dataset_id)
        value = None if reading.value is None else packed_value(reading.value)
        shape = form.shape(b"", quality_with_value(value, reading.quality))
    except ReadingError as error:
        raise BadRequestData(str(error)) from None
    item = InstanceChange(form.name, form.dataset_id, reading.observed_us, value, shape, 0)
    item.is_current = False
    return item


def _delete(rewriter: Rewriter, chosen: list[tuple[EntityHistory, list[int]]], span: TimeSpan) -> int:
    """A chunk that lies within the span is not decoded."""
    reader, bounds = rewriter.reader, Bounds(*span)
    keys = sorted(key for _, some in chosen for key in some)
    if not keys:
        return 0
    count = sum(tiers.delete_range(rewriter, record, some, *span) for record, some in chosen)

    def is_deleted(rows: Columns) -> Array:
        nonlocal count
        deleted = np.isin(rows.keys, keys) & (rows.times >= span.start) & (rows.times < span.end)
        count += int(deleted.sum())
        return deleted

    partly = rewriter.pages_with(keys, bounds)
    for info in reader.chunks_of(keys, bounds, _NO_LIMIT):
        if span.start <= info.time_min and info.time_max < span.end:
            rewriter.discard([info])
            count += info.instances
        elif info.time_max >= span.start:
            partly.append(info)
    rewriter.remove(partly, is_deleted)
    return count
