"""Entities between the twins and their rows, which are numbered in the order of creation.

A write waits here until the commit or the next query, so that an entity that changes many times is
stored once.
"""

from collections.abc import Callable
from typing import Final

from headrace.core.gate import Gate
from headrace.storage.kept_rows import ABSENT, KeptRows, Key, StoredRow
from headrace.twins import expiry
from headrace.twins.model import Entity
from headrace.twins.packing import Revaluation, pack, unpack, unpacked_size

_RECENT_BYTES_MAX: Final = 256 << 10
_RECENT_OVERHEAD_BYTES: Final = 256


class RowChange:
    """`before` and `after` may both leave out attributes that stay as they are."""

    def __init__(self, row: int, key: Key, before: Entity | None, after: Entity | None, body: bytes) -> None:
        self.row = row
        self.namespace, self.id = key
        self.before = before
        self.after = after
        self.body = body
        self.due: int | None = None  # when the entity, or a part of it, expires


class EntityBuffer:
    def __init__(
        self,
        gate: Gate,
        last_row: int,
        read: Callable[[str, str], StoredRow],
        write: Callable[[list[RowChange]], None],
    ) -> None:
        self.last_row = last_row
        self.kept = KeptRows()
        self._gate = gate
        self._read = read
        self._write = write
        # What was just read, with its row. A write needs it to tell which index entries change.
        self._recent: dict[Key, tuple[int, Entity | None]] = {}
        self._recent_bytes = 0
        # An entity waits in at most one of these.
        self._pending: dict[Key, tuple[int, Entity | None, Entity | None]] = {}
        self._revalued: dict[Key, RowChange] = {}

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        key = namespace, entity_id
        pending = self._pending.get(key)
        return self._unpacked(key)[1] if pending is None else pending[2]

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        return self._row((namespace, entity_id))[1] or None

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        key = namespace, entity_id
        known = self._pending.get(key) or self._unpacked(key)
        self._flush_before_commit()
        self._pending[key] = known[0], known[1], entity
        self._recent.pop(key, None)

    def revalue(self, namespace: str, entity_id: str, change: Revaluation) -> None:
        key = namespace, entity_id
        row = self._row(key)[0]
        self._flush_before_commit()
        self._revalued[key] = RowChange(row, key, change.before, change.after, change.packed)
        self._recent.pop(key, None)

    def flush(self) -> None:
        if not (self._pending or self._revalued):
            return
        changes = list(self._revalued.values())
        pending, self._pending, self._revalued = self._pending, {}, {}
        for key, (row, before, after) in pending.items():
            if after is not None:
                if before is None:
                    row = self.last_row = self.last_row + 1
                changes.append(RowChange(row, key, before, after, pack(after)))
                changes[-1].due = expiry.due(after)
            elif before is not None:
                changes.append(RowChange(row, key, before, None, b""))
        for change in changes:
            self.kept.keep(
                (change.namespace, change.id), (change.row, change.body) if change.body else ABSENT
            )
        self._write(changes)

    def _flush_before_commit(self) -> None:
        if not (self._pending or self._revalued):
            self._gate.before_commit(self.flush)

    def _row(self, key: Key) -> StoredRow:
        if key in self._revalued or key in self._pending:
            self.flush()
        row = self.kept.get(key)
        if row is None:
            row = self._read(key[0], key[1])
            self.kept.keep(key, row)
        return row

    def _unpacked(self, key: Key) -> tuple[int, Entity | None]:
        known = self._recent.get(key)
        if known is None:
            if self._recent_bytes > _RECENT_BYTES_MAX:
                self._recent.clear()
                self._recent_bytes = 0
            row, body = self._row(key)
            known = self._recent[key] = row, unpack(body) if body else None
            self._recent_bytes += _RECENT_OVERHEAD_BYTES + (unpacked_size(body) if body else 0)
        return known
