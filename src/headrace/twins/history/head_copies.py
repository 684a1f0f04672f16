"""Copies of a shard's heads for a read in another process, which reads the blocks from the store."""

from collections.abc import Collection, Mapping
from typing import Any, Final

import msgspec
import numpy as np

from headrace.core.errors import Unavailable
from headrace.twins.history.columns import OTHER
from headrace.twins.history.head import EntityHead, Head
from headrace.twins.history.scan import ReadSnapshot
from headrace.twins.history.unflushed import ROW, series_name


class _Entity(msgspec.Struct, array_like=True, gc=False):
    id: str
    types: list[str]
    first_at: int
    last_at: int
    has_lived: bool
    deleted_at: int | None
    expires_at: str | None
    series: list[tuple[str, str | None, int]]


class _HeadCopy(msgspec.Struct, array_like=True):
    first_offset: int
    end_offset: int
    series_count: int
    entities: list[_Entity]
    rows: bytes
    shapes: list[bytes]
    objects: list[Any]


_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(list[_HeadCopy]).decode


def encode_heads(
    moment: ReadSnapshot, next_offset: int, namespace: str, ids: Collection[str] | None
) -> bytes:
    """Encodes the heads of `ids`, or of the whole namespace. It may run in a thread.

    `next_offset` is the journal's at that moment.
    """
    ends = [*(head.first_offset for head in moment.heads[1:]), next_offset]
    copies = (
        _copy(head, end, moment.last_stamp, namespace, ids)
        for head, end in zip(moment.heads, ends, strict=True)
    )
    return _encode([copy for copy in copies if copy is not None])


def unflushed_heads(namespace: str, encoded: Mapping[int, bytes], flushed: Mapping[int, int]) -> list[Head]:
    """The heads that a later snapshot of the tables does not yet include. Both mappings are by shard."""
    heads = []
    for shard, data in encoded.items():
        flushed_before = flushed.get(shard, 0)
        for copy in _decode(data):
            if flushed_before <= copy.first_offset:
                heads.append(_head(copy, namespace))
            elif flushed_before < copy.end_offset:  # its next owner has cut the journal into other heads
                raise Unavailable("a part of the history has just moved to another node; try again")
    return heads


def _copy(
    head: Head, end_offset: int, last_stamp: int, namespace: str, ids: Collection[str] | None
) -> _HeadCopy | None:
    held = head.namespaces.get(namespace, {})
    chosen = held.copy() if ids is None else {each: held[each] for each in ids if each in held}
    entities = [_entity(*each) for each in chosen.items() if each[1].first_at <= last_stamp]
    if not entities:
        return None
    rows = np.frombuffer(head.rows(), ROW)
    is_chosen = np.zeros(head.series_count, np.bool_)
    is_chosen[[number for entity in entities for _, _, number in entity.series]] = True
    rows = rows[is_chosen.take(rows["series"]) & (rows["stamp"] <= last_stamp)]
    used, rows["shape"] = np.unique(rows["shape"], return_inverse=True)
    is_object = rows["kind"] == OTHER
    objects = [head.objects[index] for index in rows["number"][is_object].astype(np.intp).tolist()]
    rows["number"][is_object] = np.arange(len(objects))
    shapes = [head.shapes[index] for index in used.tolist()]
    return _HeadCopy(head.first_offset, end_offset, len(is_chosen), entities, rows.tobytes(), shapes, objects)


def _entity(entity_id: str, held: EntityHead) -> _Entity:
    series = [(*series_name(label), number) for label, number in held.series.copy().items()]
    return _Entity(
        entity_id,
        held.types,
        held.first_at,
        held.last_at,
        held.has_lived,
        held.deleted_at,
        held.expires_at,
        series,
    )


def _head(copy: _HeadCopy, namespace: str) -> Head:
    head = Head(copy.first_offset)
    head.series_count, head.shapes, head.objects = copy.series_count, copy.shapes, copy.objects
    head.load_rows(copy.rows)
    entities = head.namespaces[namespace] = {}
    for each in copy.entities:
        entity = entities[each.id] = EntityHead(each.types, each.first_at)
        entity.last_at, entity.has_lived = each.last_at, each.has_lived
        entity.deleted_at, entity.expires_at = each.deleted_at, each.expires_at
        entity.series = {(name, dataset_id): number for name, dataset_id, number in each.series}
    return head
