"""The encoding of the journal's batches. docs/storage-format.md describes it.

A batch is self-contained: its entries refer to ids, names and shapes in its own string table. Each entry has
an offset, and a change takes one offset for each of its instances.
"""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import msgspec

from headrace.twins.log.changes import READING, Change, InstanceChange
from headrace.twins.model.checksums import checked_body, with_crc

TEMPORAL_TOPIC: Final = "TEMPORALENTITY"
DELETE_TEMPORAL: Final = "deleteTemporal"

_CURRENT: Final = 1
_RECORDED: Final = 2
_DELETED: Final = 4
_REPLACES: Final = 8
_NEW: Final = 16
_NANOS_SHIFT: Final = 5  # above the flags are the nanoseconds, plus 1
_CHANGE_FIELDS: Final = 4
_INSTANCE_FIELDS: Final = 6
_SHORT_ENTRY_BYTES: Final = 24


class ChangeBatch(NamedTuple):
    first: int
    end: int  # the offset after its last entry
    at: int
    total_bytes: int  # the size of all batches ever written, this one included
    data: bytes


class JournalNotice(NamedTuple):
    """A change to a subscription, a registration, an @context, or what history holds."""

    namespace: str
    at: int
    operation: str
    topic: str
    id: str
    document: Any


_encode_json: Final = msgspec.json.Encoder().encode
_decode_json: Final = msgspec.json.Decoder().decode
_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder().decode


class ChangeBatchEncoder:
    def __init__(self) -> None:
        self.width = 0  # the offsets that its entries take
        self.size = 0  # an estimate of its encoded size
        self.namespaces: set[str] = set()
        self.has_requests = False  # whether it has entries other than readings
        self._start = 0  # times are written as their distance from this
        self._table: dict[object, object] = {}  # indexes stay objects, or mypyc would box each anew
        self._fields: list[object] = []
        self._last: Change | None = None
        self._last_header: object = 0

    def add_change(self, change: Change) -> None:
        last, at, fields = self._last, change.at, self._fields
        if last is None:
            self._start = at
        if last is None or not _has_same_header(change, last):
            header = change.namespace, change.operation, change.effect, change.expires_at, *change.types
            self._last, self._last_header = change, self._index(header)
            self.namespaces.add(change.namespace)
            self.has_requests = self.has_requests or change.operation != READING
        fields.append(self._last_header)
        fields.append(self._index(change.id))
        fields.append(at - self._start)
        fields.append(len(change.instances))
        for item in change.instances:
            value = item.value
            fields.append(self._index(item.name))
            fields.append(self._index(item.shape))
            fields.append(item.time - at)
            fields.append(value)
            fields.append(_flags_of(item))
            fields.append(item.rank)
            self.size += _SHORT_ENTRY_BYTES + (len(value) if isinstance(value, (str, bytes)) else 0)
        self.width += len(change.instances) or 1

    def add_notice(self, notice: JournalNotice) -> None:
        data: bytes = _encode_json(notice)
        self._fields.append(data)
        self.namespaces.add(notice.namespace)
        self.has_requests = True
        self.size += len(data)
        self.width += 1

    def add_gap(self, width: int) -> None:
        """Skips `width` offsets, where erased entries were."""
        if width:
            self._fields.append(-width)
            self.width += width

    def encode(self) -> bytes:
        return with_crc(_encode((self._start, list(self._table), self._fields)))

    def _index(self, key: object) -> object:
        index = self._table.get(key)
        if index is None:
            index = self._table[key] = len(self._table)
            self.size += len(key) if isinstance(key, (str, bytes)) else 0
        return index


def entries(batch: ChangeBatch, start: int) -> Iterator[tuple[int, Change | JournalNotice]]:
    """The batch's entries from offset `start` on, each with its first offset, which may precede `start`."""
    origin, table, fields = _decode(checked_body(batch.data, "a batch of the twins' journal"))
    offset, place = batch.first, 0
    datasets: dict[bytes, str | None] = {}
    while place < len(fields):
        if isinstance(fields[place], bytes):
            if offset >= start:
                yield offset, JournalNotice(*_decode_json(fields[place]))
            offset, place = offset + 1, place + 1
            continue
        if fields[place] < 0:
            offset, place = offset - fields[place], place + 1
            continue
        count: int = fields[place + 3]
        end = place + _CHANGE_FIELDS + count * _INSTANCE_FIELDS
        if offset + (count or 1) > start:
            change = _change(origin, table, fields[place:end], datasets)
            change.offset = offset
            yield offset, change
        offset, place = offset + (count or 1), end


def _change(origin: int, table: list[Any], fields: list[Any], datasets: dict[bytes, str | None]) -> Change:
    header: list[Any] = table[fields[0]]
    at: int = origin + fields[2]
    change = Change(header[0], table[fields[1]], header[4:], header[1], header[2], at)
    change.expires_at = header[3]
    for place in range(_CHANGE_FIELDS, len(fields), _INSTANCE_FIELDS):
        shape: bytes = table[fields[place + 1]]
        if shape not in datasets:
            datasets[shape] = _decode_json(shape).get("datasetId")
        time: int = at + fields[place + 2]
        item = InstanceChange(table[fields[place]], datasets[shape], time, fields[place + 3], shape, at)
        flags: int = fields[place + 4]
        item.is_current, item.is_recorded = flags & _CURRENT != 0, flags & _RECORDED != 0
        item.is_deleted, item.replaces = flags & _DELETED != 0, flags & _REPLACES != 0
        item.is_new, item.rank = flags & _NEW != 0, fields[place + 5]
        item.nanos = (flags >> _NANOS_SHIFT) - 1
        change.instances.append(item)
    return change


def _flags_of(item: InstanceChange) -> int:
    flags = (_CURRENT if item.is_current else 0) | (_RECORDED if item.is_recorded else 0)
    flags |= _NEW if item.created_at == item.modified_at else 0
    flags |= (item.nanos + 1) << _NANOS_SHIFT
    return flags | (_DELETED if item.is_deleted else 0) | (_REPLACES if item.replaces else 0)


def _has_same_header(one: Change, other: Change) -> bool:
    return (
        one.operation == other.operation
        and one.effect == other.effect
        and one.namespace == other.namespace
        and one.expires_at is other.expires_at
        and (one.types is other.types or one.types == other.types)
    )
