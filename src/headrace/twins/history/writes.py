"""The temporal API's writes (5.6.11 to 5.6.16). None of them touches an entity's current state."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from headrace.twins.calls import Call, Write
from headrace.twins.errors import BadRequestData, ResourceNotFound
from headrace.twins.history import shapes
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.chunks import Chunk
from headrace.twins.history.evolution import Evolution, HistoryStore, SeriesHead, parse_instance_id
from headrace.twins.history.retention import Retention
from headrace.twins.jsonld.context import CORE
from headrace.twins.log.batches import DELETE_TEMPORAL, TEMPORAL_TOPIC
from headrace.twins.log.changes import deletion_of, history_only, scope_deletion
from headrace.twins.log.journal import Journal
from headrace.twins.model import SCOPE, Entity, Instance

UPSERT = "upsertTemporal"
APPEND = "appendAttrsTemporal"
DELETE_ATTRIBUTE = "deleteAttrsTemporal"
MODIFY_INSTANCE = "updateAttrInstanceTemporal"
DELETE_INSTANCE = "deleteAttrInstanceTemporal"

_Row = tuple[int, int, object, bytes]


@dataclass(slots=True)
class TemporalWrite:
    operation: str  # its name in clause 4.20
    entity_id: str
    fragment: Entity = field(default_factory=lambda: {"attrs": {}})
    attribute: str = ""
    dataset_id: str | None = None
    delete_all: bool = False
    instance_id: str = ""


class Writer:
    def __init__(self, store: HistoryStore, journal: Journal, backlog: Backlog, retention: Retention) -> None:
        self._store = store
        self._journal = journal
        self._backlog = backlog
        self._retention = retention

    def apply(self, call: Call, write: TemporalWrite, superseded: dict[int, set[int]]) -> bool:
        """Returns whether it created the entity's history. `superseded` are numbers, by series."""
        namespace, fragment = call.namespace, write.fragment
        evolution = self._retention.find(namespace, write.entity_id)
        if evolution is None and write.operation != UPSERT:
            raise ResourceNotFound(f"there is no history of {write.entity_id}")
        types = list(dict.fromkeys([*(evolution.types if evolution else ()), *fragment.get("type", ())]))
        call.require("write", types)
        if evolution is None or write.operation in (UPSERT, APPEND):
            for head in evolution.series if evolution else ():
                self._remove(head.key, superseded.get(head.key, set()))
            self._add(namespace, write.operation, write.entity_id, types, fragment)
        elif write.operation == DELETE_TEMPORAL:
            self._retention.delete(namespace, evolution)
        else:
            self._edit(call, write, evolution)
        return evolution is None

    def end_attribute(self, call: Call, write: Write) -> bool:
        """Deleting an attribute of an entity that only ever had a history records its end (4.5.7)."""
        evolution = self._retention.find(call.namespace, write.entity_id)
        if (
            evolution is None
            or evolution.has_lived
            or (write.types and not write.types.matches(evolution.types))
        ):
            return False
        call.require("write", evolution.types)
        deletions = []
        for head in _heads(evolution, write.attribute, write.dataset_id, write.delete_all):
            chunk = self._store.chunk_holding(head.key, head.next_number - 1)
            last: Instance = {"type": "Property"} if chunk is None else shapes.unpack(chunk.rows()[-1][3])
            if "deletedAt" not in last:
                deletions.append(scope_deletion() if head.name == SCOPE else deletion_of(last))
        if deletions:
            self._add(
                call.namespace, APPEND, evolution.id, evolution.types, {"attrs": {write.attribute: deletions}}
            )
        return bool(deletions)

    def _add(
        self, namespace: str, operation: str, entity_id: str, types: list[str], fragment: Entity
    ) -> None:
        at, attrs, expires_at = self._journal.now(), fragment["attrs"], fragment.get("expiresAt")
        self._backlog.record(history_only(namespace, entity_id, types, operation, at, attrs, expires_at))

    def _edit(self, call: Call, write: TemporalWrite, evolution: Evolution) -> None:
        name = call.context.compact(write.attribute)
        whole = write.operation != DELETE_ATTRIBUTE or write.delete_all
        heads = _heads(evolution, write.attribute, write.dataset_id, whole)
        if not heads:
            dataset = "" if whole else f" with the datasetId {write.dataset_id or '@none'}"
            raise ResourceNotFound(f"the history of {evolution.id} has no attribute {name}{dataset}")
        at = self._journal.now()
        details: dict[str, Any] = {"attribute": CORE.compact(write.attribute)}
        if write.operation == DELETE_ATTRIBUTE:
            details["datasetId"] = [head.dataset_id or "@none" for head in heads]
            for head in heads:
                self._store.drop_series(head.key)
                evolution.series.remove(head)
        else:
            details["instanceId"] = write.instance_id
            head = self._edit_instance(write, heads, name, at)
            if not self._store.has_chunks(head.key):
                evolution.series.remove(head)
        evolution.modified_at = at
        self._store.put_evolution(call.namespace, evolution)
        self._journal.announce(call.namespace, TEMPORAL_TOPIC, write.operation, evolution.id, details)

    def _edit_instance(self, write: TemporalWrite, heads: list[SeriesHead], name: str, at: int) -> SeriesHead:
        key, number = parse_instance_id(write.instance_id) or (0, 0)
        head = next((head for head in heads if head.key == key), None)
        chunk = None if head is None else self._store.chunk_holding(key, number)
        if head is None or chunk is None:
            raise ResourceNotFound(f"{name} has no instance {write.instance_id}")
        if write.operation == DELETE_INSTANCE:
            self._remove(key, {number})
            return head
        [instance] = write.fragment["attrs"][write.attribute]
        if instance.get("datasetId", head.dataset_id) != head.dataset_id:
            raise BadRequestData(f"{name}.datasetId: an instance cannot move to another dataset")
        rows, index = chunk.rows(), number - chunk.first_number
        stamp = rows[index][1]
        dataset = {} if head.dataset_id is None else {"datasetId": head.dataset_id}
        time, value, shape = shapes.split(instance | dataset, stamp)
        rows[index] = time, stamp, value, shapes.modified(shape, at)
        edited = _rebuilt(chunk, 0, rows)
        edited.stamp_max = at
        self._store.delete_chunk(chunk)
        self._store.put_chunks([(key, edited)])
        return head

    def _remove(self, key: int, numbers: set[int]) -> None:
        """The numbers in a chunk have no gaps, so each run that is left becomes a chunk."""
        done_before = 0
        for number in sorted(numbers):
            chunk = self._store.chunk_holding(key, number) if number >= done_before else None
            if chunk is None:
                continue
            done_before = chunk.first_number + chunk.count
            rows, parts = chunk.rows(), []
            for is_removed, run in groupby(range(chunk.first_number, done_before), numbers.__contains__):
                if not is_removed:
                    indexes = [kept - chunk.first_number for kept in run]
                    parts.append((key, _rebuilt(chunk, indexes[0], [rows[index] for index in indexes])))
            self._store.delete_chunk(chunk)
            self._store.put_chunks(parts)


def _heads(evolution: Evolution, name: str, dataset_id: str | None, whole: bool) -> list[SeriesHead]:
    return [
        head for head in evolution.series if head.name == name and (whole or head.dataset_id == dataset_id)
    ]


def _rebuilt(original: Chunk, index: int, rows: list[_Row]) -> Chunk:
    """`rows` began at `index` in the original."""
    chunk = Chunk()
    chunk.first_number = original.first_number + index
    for row in rows:
        chunk.add(*row)
    chunk.stamp_max = original.stamp_max
    return chunk
