"""Entities between the twins and their rows, which are numbered in the order of creation.

A write waits here until the commit or the next query, so that an entity that changes many times is
stored once. New values alone wait longer, in `unwritten_rows`.
"""

from collections.abc import Callable
from typing import Final

from headrace.core.gate import Gate
from headrace.storage.kept_rows import KeptRows, Row, key_of
from headrace.storage.unwritten_rows import UnwrittenRows
from headrace.twins import expiry
from headrace.twins.model import Entity
from headrace.twins.packing import Revaluation, pack, unpack, unpacked_size

_RECENT_BYTES_MAX: Final = 256 << 10
_RECENT_OVERHEAD_BYTES: Final = 256


class RowChange:
    def __init__(self, row: Row, before: Entity | None, after: Entity | None) -> None:
        self.row = row.number
        self.namespace = row.namespace
        self.id = row.id
        self.before = before
        self.after = after
        self.body = b"" if after is None else pack(after)
        self.due = None if after is None else expiry.due(after)  # when it, or a part of it, expires


class EntityBuffer:
    def __init__(
        self,
        gate: Gate,
        last_row: int,
        read: Callable[[str, str], Row],
        write: Callable[[list[RowChange]], None],
        write_values: Callable[[list[Row]], None],
    ) -> None:
        self.last_row = last_row
        self._gate = gate
        self._read = read
        self._write = write
        self._kept = KeptRows()
        # What was just read, with its row. A write needs it to tell which index entries change.
        self._recent: dict[object, tuple[Row, Entity | None]] = {}
        self._recent_bytes = 0
        # An entity waits in at most one of these.
        self._pending: dict[object, tuple[Row, Entity | None, Entity | None]] = {}
        self._unwritten = UnwrittenRows(gate, write_values)

    def holds(self, namespace: str, entity_id: str) -> bool:
        key = key_of(namespace, entity_id)
        return key in self._pending or self._in_memory(key, namespace, entity_id) is not None

    def offer(self, row: Row) -> None:
        """One that was read ahead of its use."""
        if not self.holds(row.namespace, row.id):
            self._kept.keep(key_of(row.namespace, row.id), row)

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        pending = self._pending.get(key_of(namespace, entity_id))
        return self._unpacked(namespace, entity_id)[1] if pending is None else pending[2]

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        if self.is_being_put(namespace, entity_id):
            self.flush()
        return self._row(namespace, entity_id).body or None

    def is_being_put(self, namespace: str, entity_id: str) -> bool:
        return len(self._pending) > 0 and key_of(namespace, entity_id) in self._pending

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        key = key_of(namespace, entity_id)
        known = self._pending.get(key) or self._unpacked(namespace, entity_id)
        self._unwritten.write_now([known[0]])  # so that the index holds what is about to be replaced
        if not self._pending:
            self._gate.before_commit(self.flush)
        self._pending[key] = known[0], known[1], entity
        self._recent.pop(key, None)

    def revalue(self, namespace: str, entity_id: str, change: Revaluation) -> None:
        old = self._row(namespace, entity_id)
        key, row = key_of(old.namespace, old.id), Row(old.namespace, old.id, old.number, change.packed)
        row.changed = change.changed
        self._kept.keep(key, row)
        self._unwritten.add(row)
        self._recent.pop(key, None)

    def write_out(self, namespace: str, entity_id: str) -> None:
        self._unwritten.write_in_commit(namespace, entity_id)

    async def catch_up(self, namespace: str) -> None:
        """After this its rows, and their indexes, hold every change that came before it."""
        await self._unwritten.catch_up(namespace)
        self.flush()

    def flush(self) -> None:
        """Write what was `put`."""
        if not self._pending:
            return
        changes: list[RowChange] = []
        pending, self._pending = self._pending, {}
        for row, before, after in pending.values():
            if before is None and after is None:
                continue
            change = RowChange(row, before, after)
            if before is None:
                change.row = self.last_row = self.last_row + 1
            stored = Row(row.namespace, row.id, 0 if after is None else change.row, change.body)
            self._kept.keep(key_of(row.namespace, row.id), stored)
            changes.append(change)
        self._write(changes)

    def _in_memory(self, key: object, namespace: str, entity_id: str) -> Row | None:
        return self._kept.get(key) or self._unwritten.get(namespace, entity_id)

    def _row(self, namespace: str, entity_id: str) -> Row:
        key = key_of(namespace, entity_id)
        row = self._in_memory(key, namespace, entity_id)
        if row is None:
            row = self._read(namespace, entity_id)
            self._kept.keep(key, row)
        return row

    def _unpacked(self, namespace: str, entity_id: str) -> tuple[Row, Entity | None]:
        key = key_of(namespace, entity_id)
        known = self._recent.get(key)
        if known is None:
            if self._recent_bytes > _RECENT_BYTES_MAX:
                self._recent.clear()
                self._recent_bytes = 0
            row = self._row(namespace, entity_id)
            known = self._recent[key] = row, unpack(row.body) if row.body else None
            self._recent_bytes += _RECENT_OVERHEAD_BYTES + (unpacked_size(row.body) if row.body else 0)
        return known
