"""The temporal API's writes (5.6.11 to 5.6.16). None of them touches an entity's current state."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from headrace.access.principal import Verb
from headrace.twins.calls import Call, Write
from headrace.twins.history import edits, tiers
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.points import points_of
from headrace.twins.history.reads import ThreadedReads
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.rights import HistoryTest
from headrace.twins.history.scan import InstanceRange, Series, SeriesScanner
from headrace.twins.history.store import EntityHistory
from headrace.twins.history.window import FAR_PAST
from headrace.twins.log.batches import DELETE_TEMPORAL, TEMPORAL_TOPIC
from headrace.twins.log.changes import deletion_of, history_only, scope_deletion
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.entity import SCOPE, Entity, Instance
from headrace.twins.model.errors import BadRequestData, Conflict, ResourceNotFound
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant, parse_instant
from headrace.twins.query.entity_query import Selector

UPSERT = "upsertTemporal"
APPEND = "appendAttrsTemporal"
DELETE_ATTRIBUTE = "deleteAttrsTemporal"
MODIFY_INSTANCE = "updateAttrInstanceTemporal"
DELETE_INSTANCE = "deleteAttrInstanceTemporal"


@dataclass(slots=True)
class TemporalWrite:
    operation: str  # its name in clause 4.20
    entity_id: str
    fragment: Entity = field(default_factory=lambda: {"attrs": {}})
    attribute: str = ""
    dataset_id: str | None = None
    delete_all: bool = False
    instance_id: str = ""


class TemporalWriter:
    def __init__(
        self,
        reads: ThreadedReads,
        maintenance: Maintenance,
        journal: TwinJournal,
        test: Callable[[Call, Verb, list[Selector]], Awaitable[HistoryTest]],
    ) -> None:
        self._test = test
        self._reads = reads
        self._maintenance = maintenance
        self._journal = journal
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def apply(self, call: Call, write: TemporalWrite) -> bool:
        """Returns whether it created the entity's history."""
        namespace, entity_id = call.namespace, write.entity_id
        # One at a time, so that what a write has checked still holds when it is applied.
        async with self._locks.setdefault((namespace, entity_id), asyncio.Lock()):
            record = await self.find(namespace, entity_id)
            if record is None and write.operation != UPSERT:
                raise _no_history(entity_id)
            types = list(dict.fromkeys([*(record.types if record else ()), *write.fragment.get("type", ())]))
            await self._require(call, entity_id, types)
            if write.operation == UPSERT and record is not None and self._reaches_buckets(write):
                # As a step, so that nothing is rolled up between the check and the write.
                await self._maintenance.step(partial(_refuse_rolled_up, namespace=namespace, write=write))
            if write.operation in (UPSERT, APPEND):
                self._add(namespace, write, types, replaces=write.operation == UPSERT and record is not None)
            elif write.operation == DELETE_TEMPORAL:
                await self._maintenance.delete(
                    lambda reader: [
                        (namespace, each) for each in reader.entities(namespace, [entity_id], (), "", False)
                    ]
                )
            else:
                details = await self._edit(call, write)
                self._journal.announce(namespace, TEMPORAL_TOPIC, write.operation, entity_id, details)
        return record is None

    async def end_attribute(self, call: Call, write: Write) -> bool:
        """Deleting an attribute of an entity that only ever had a history records its end (4.5.7)."""

        def deletions_for(scanner: SeriesScanner, record: EntityHistory) -> list[Instance]:
            deletions, recorded = [], InstanceRange("modifiedAt")
            for series in _named(scanner, record, write.attribute, write.dataset_id, write.delete_all):
                newest = next(scanner.in_order(series, recorded, backwards=True), None)
                shape = (
                    {"type": "Property"} if newest is None else next(points_of(newest, 0, recorded, True))[4]
                )
                if "deletedAt" not in shape:
                    deletions.append(scope_deletion() if series.name == SCOPE else deletion_of(shape))
            return deletions

        async with self._locks.setdefault((call.namespace, write.entity_id), asyncio.Lock()):
            record = await self.find(call.namespace, write.entity_id)
            if record is None or record.has_lived or (write.types and not write.types.matches(record.types)):
                return False
            await self._require(call, record.id, record.types)
            deletions = await self._reads.run(
                call.namespace, [record.id], lambda scanner: deletions_for(scanner, record), math.inf
            )
            if deletions:
                ending = TemporalWrite(APPEND, record.id, {"attrs": {write.attribute: deletions}})
                self._add(call.namespace, ending, record.types, replaces=False)
        return bool(deletions)

    def _reaches_buckets(self, write: TemporalWrite) -> bool:
        end = self._maintenance.rolled_up_before
        sent = (each for instances in write.fragment["attrs"].values() for each in instances)
        times = (parse_instant(each["observedAt"]) for each in sent if "observedAt" in each)
        return end > FAR_PAST and any(time < end for time in times)

    async def _require(self, call: Call, entity_id: str, types: list[str]) -> None:
        if not call.may("write", types):
            may_write = await self._test(call, "write", [Selector(ids=[entity_id])])
            if not may_write(entity_id, types):
                raise call.refusal("write")

    async def find(self, namespace: str, entity_id: str) -> EntityHistory | None:
        """An expired history is deleted first, so that a write does not bring any of it back."""
        found = await self._reads.run(
            namespace,
            [entity_id],
            lambda scanner: [(each, scanner.is_expired(each)) for each in scanner.entities([entity_id])],
            math.inf,  # a write is no query, and is not refused as one
        )
        record, is_expired = found[0] if found else (None, False)
        if is_expired:
            await self._maintenance.delete_expired(namespace, [entity_id])
        return None if is_expired else record

    def _add(self, namespace: str, write: TemporalWrite, types: list[str], replaces: bool) -> None:
        fragment, at = write.fragment, self._journal.now()
        change = history_only(
            namespace,
            write.entity_id,
            types,
            write.operation,
            at,
            fragment["attrs"],
            fragment.get("expiresAt"),
        )
        if replaces:  # 4.5.5.3. Instances of one request that share a time are all kept.
            sent = (instance for instances in fragment["attrs"].values() for instance in instances)
            seen = set()
            for item, instance in zip(change.instances, sent, strict=True):
                slot = item.name, item.dataset_id, item.time
                item.replaces = "observedAt" in instance and slot not in seen
                seen.add(slot)
        self._journal.append(change)
        self._maintenance.add(change)

    async def _edit(self, call: Call, write: TemporalWrite) -> dict[str, Any]:
        """Edits or deletes stored instances. Returns the details for the change stream."""
        name, moment = (
            call.context.compact(write.attribute),
            self._maintenance.read_snapshot()._replace(heads=[]),
        )

        def edit(rewriter: Rewriter) -> dict[str, Any]:
            scanner = SeriesScanner(rewriter.reader, call.namespace, moment)
            record = next(scanner.entities([write.entity_id]), None)
            if record is None:
                raise _no_history(write.entity_id)
            whole = write.operation != DELETE_ATTRIBUTE or write.delete_all
            series = _named(scanner, record, write.attribute, write.dataset_id, whole)
            if not series:
                dataset = "" if whole else f" with the datasetId {write.dataset_id or '@none'}"
                raise ResourceNotFound(f"the history of {record.id} has no attribute {name}{dataset}")
            record.modified_at = max(record.modified_at, moment.now)
            rewriter.update.entities[call.namespace, record.id] = record
            if write.operation == DELETE_ATTRIBUTE:
                edits.delete_series(rewriter, record, [each.key for each in series])
                return {"datasetId": [each.dataset_id or "@none" for each in series]}
            for each in series:
                if found := edits.find_instance(scanner, record.id, each, write.instance_id):
                    row, has_others = found
                    if write.operation == MODIFY_INSTANCE:
                        edits.replace_instance(rewriter, row, _sent_instance(write, name, each), moment.now)
                    elif has_others or tiers.of_series(record, each.key):
                        edits.delete_instance(rewriter, row)
                    else:
                        edits.delete_series(rewriter, record, [each.key])
                    return {"instanceId": write.instance_id}
            raise ResourceNotFound(f"{name} has no instance {write.instance_id}")

        return {"attribute": CORE.compact(write.attribute)} | await self._maintenance.edit(edit)


def _refuse_rolled_up(rewriter: Rewriter, namespace: str, write: TemporalWrite) -> None:
    """An upsert must replace an instance with the same time, and a bucket cannot tell if it has one."""
    reader = rewriter.reader
    record = next(iter(reader.entities(namespace, [write.entity_id], (), "", False)), None)
    if record is None:
        return
    for name, dataset_id, key in record.series:
        sent = [each for each in write.fragment["attrs"].get(name, ()) if each.get("datasetId") == dataset_id]
        times = np.array([parse_instant(each["observedAt"]) for each in sent if "observedAt" in each])
        if len(times) and (spanned := tiers.spanned(reader, record, key, times)).any():
            raise Conflict(
                f"{CORE.compact(name)} is rolled up at {format_instant(int(times[spanned][0]))}, where no "
                "instance can be replaced; add with a POST to its /attrs, or replace a range of buckets"
            )


def _named(
    scanner: SeriesScanner, record: EntityHistory, name: str, dataset_id: str | None, whole: bool
) -> list[Series]:
    every = scanner.series_of(record)
    return [each for each in every if each.name == name and (whole or each.dataset_id == dataset_id)]


def _sent_instance(write: TemporalWrite, name: str, series: Series) -> Instance:
    instance: Instance = write.fragment["attrs"][write.attribute][0]
    if instance.get("datasetId", series.dataset_id) != series.dataset_id:
        raise BadRequestData(f"{name}.datasetId: an instance cannot move to another dataset")
    return instance if series.dataset_id is None else instance | {"datasetId": series.dataset_id}


def _no_history(entity_id: str) -> ResourceNotFound:
    return ResourceNotFound(f"there is no history of {entity_id}")
