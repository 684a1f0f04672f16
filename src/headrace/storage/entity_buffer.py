"""Entities between the twins and their rows, which are numbered in the order of creation.

A write waits here until the commit or the next query, so that an entity that changes many times is
stored once.
"""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

import msgspec

from headrace.core.gate import Gate
from headrace.twins import expiry
from headrace.twins.model import Entity

_RECENT_BYTES_MAX: Final = 256 << 10
_RECENT_OVERHEAD_BYTES: Final = 256

decode_entity: Final[Callable[[Any], Entity]] = msgspec.json.Decoder().decode
_encode: Final = msgspec.json.Encoder().encode

StoredRow = tuple[int, bytes]  # its number, and the entity as JSON


class RowChange(NamedTuple):
    row: int
    namespace: str
    id: str
    before: Entity | None
    after: Entity | None
    body: bytes
    due: int | None  # when the entity, or a part of it, expires


class EntityBuffer:
    def __init__(
        self,
        gate: Gate,
        last_row: int,
        read: Callable[[str, str], StoredRow | None],
        write: Callable[[list[RowChange]], None],
    ) -> None:
        self.last_row = last_row
        self._gate = gate
        self._read = read
        self._write = write
        # What was just read, with its row. A write needs it to tell which index entries change.
        self._recent: dict[tuple[str, str], tuple[int, Entity | None]] = {}
        self._recent_bytes = 0
        self._pending: dict[tuple[str, str], tuple[int, Entity | None, Entity | None]] = {}

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        key = namespace, entity_id
        pending = self._pending.get(key)
        return self._stored(key)[1] if pending is None else pending[2]

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        key = namespace, entity_id
        if not self._pending:
            self._gate.before_commit(self.flush)
        known = self._pending.get(key) or self._stored(key)
        self._pending[key] = known[0], known[1], entity
        self._recent.pop(key, None)

    def flush(self) -> None:
        if not self._pending:
            return
        pending, self._pending = self._pending, {}
        changes = []
        for (namespace, entity_id), (row, before, after) in pending.items():
            if after is not None:
                body = _encode(after)
                due = expiry.due(after) if b'"expiresAt"' in body else None
                if before is None:
                    row = self.last_row = self.last_row + 1
                changes.append(RowChange(row, namespace, entity_id, before, after, body, due))
            elif before is not None:
                changes.append(RowChange(row, namespace, entity_id, before, None, b"", None))
        self._write(changes)

    def _stored(self, key: tuple[str, str]) -> tuple[int, Entity | None]:
        known = self._recent.get(key)
        if known is None:
            if self._recent_bytes > _RECENT_BYTES_MAX:
                self._recent.clear()
                self._recent_bytes = 0
            stored = self._read(*key)
            known = self._recent[key] = (stored[0], decode_entity(stored[1])) if stored else (0, None)
            self._recent_bytes += _RECENT_OVERHEAD_BYTES + (len(stored[1]) if stored else 0)
        return known
