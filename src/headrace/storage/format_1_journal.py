"""Rewrites the twins' journal of format 1, batch by batch and at the same offsets. Only upgrades use it.

A batch was a MessagePack list. Each item was a record as JSON, a pair of that and its count of offsets, or a
pair of a stamp and readings: flat, in fours of a source's number, a time, a value and a quality.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

import msgspec

from headrace.twins.log.batches import ChangeBatch, ChangeBatchEncoder, JournalNotice
from headrace.twins.log.changes import (
    EXPIRE,
    HISTORY_ONLY,
    READING,
    UPDATED,
    Change,
    InstanceChange,
    written_instance,
)
from headrace.twins.model.expansion import expand_fragment
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import SHORTEST_SPELLING

_NOTICE_TAG: Final = 1
_READING_FIELDS: Final = 4


def source_numbers(data: bytes) -> list[int]:
    """The numbers of the rows of `twin_journal_sources` that a batch refers to."""
    runs = [part[1] for part in msgspec.msgpack.decode(data) if _is_run(part)]
    return list({abs(number) for run in runs for number in run[::_READING_FIELDS]})


def upgraded(batch: ChangeBatch, position: int | None, source_of: Callable[[int], bytes]) -> ChangeBatch:
    """`position` is that of the upgraded batch before it, if there is one."""
    writer = ChangeBatchEncoder()
    for part in msgspec.msgpack.decode(batch.data):
        if _is_run(part):
            at, run = part
            for place in range(0, len(run), _READING_FIELDS):
                number, *sample = run[place : place + _READING_FIELDS]
                writer.add_change(_reading(source_of(abs(number)), number < 0, at, *sample))
            continue
        tag, *members = msgspec.json.decode(part if isinstance(part, bytes) else part[0])
        if tag == _NOTICE_TAG:
            writer.add_notice(JournalNotice(*members))
        else:
            writer.add_change(_revision(*members[:8]))
    data = writer.encode()
    start = batch.total_bytes - len(batch.data) if position is None else position
    return ChangeBatch(batch.first, batch.end, batch.at, start + len(data), data)


def _is_run(part: Any) -> bool:
    return isinstance(part, list) and isinstance(part[0], int)


def _revision(
    namespace: str,
    at: int,
    operation: str,
    effect: str,
    entity_id: str,
    types: list[str],
    attributes: dict[str, list[dict[str, Any]]],
    expires_at: str | None = None,
) -> Change:
    change = Change(namespace, entity_id, types, operation, effect, at)
    change.expires_at = expires_at
    for name, instances in attributes.items():
        for instance in instances:
            item = written_instance(name, instance, at)
            item.created_at = instance.get("createdAt", 0)
            item.is_current, item.is_recorded = effect != HISTORY_ONLY, operation != EXPIRE
            change.instances.append(item)
    return change


def _reading(source: bytes, is_late: bool, at: int, time: int, value: object, quality: str | None) -> Change:
    namespace, entity_id, entity_type, attribute, extras = msgspec.msgpack.decode(source)
    name, dataset_id, shape = _form(attribute, extras, quality)
    item = InstanceChange(name, dataset_id, time, value, shape, at)
    item.created_at, item.is_current = 0, not is_late
    change = Change(namespace, entity_id, [CORE.expand(entity_type)], READING, UPDATED, at)
    change.instances.append(item)
    return change


@lru_cache(maxsize=16_384)
def _form(attribute: str, extras: bytes, quality: str | None) -> tuple[str, str | None, bytes]:
    members = msgspec.json.decode(extras) | ({} if quality is None else {"quality": quality})
    document: dict[str, Any] = {"type": "Property", "value": 0}
    for member, value in members.items():
        is_plain = member in ("unitCode", "datasetId", "valueType")
        document[member] = value if is_plain else {"type": "Property", "value": value}
    [(name, [shape])] = expand_fragment({attribute: document}, CORE, nulls=0)["attrs"].items()
    del shape["value"]
    return name, shape.get("datasetId"), msgspec.json.encode(shape | {"observedAt": SHORTEST_SPELLING})
