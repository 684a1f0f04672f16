"""Rows whose new values are only in memory and in the twins' journal, which restores them after a crash.

Writing a row costs a page of the file. So it waits until its history is folded, or until a query needs it,
and then shares that page with its neighbours.
"""

import asyncio
from collections.abc import Callable
from operator import attrgetter
from typing import Final

from headrace.core.gate import Gate
from headrace.storage.kept_rows import Row

BYTES_MAX = 32 << 20

_BYTES_PER_TURN: Final = 32 << 10
_NUMBER: Final = attrgetter("number")


class _OfNamespace:
    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.bytes = 0
        self.catching_up = asyncio.Lock()


class UnwrittenRows:
    def __init__(self, gate: Gate, write: Callable[[list[Row]], None]) -> None:
        self._gate = gate
        self._write = write
        self._namespaces: dict[str, _OfNamespace] = {}
        self._bytes = 0
        self._due: list[Row] = []

    def get(self, namespace: str, entity_id: str) -> Row | None:
        waiting = self._namespaces.get(namespace)
        return None if waiting is None else waiting.rows.get(entity_id)

    def add(self, row: Row) -> None:
        waiting = self._namespaces.get(row.namespace)
        if waiting is None:
            waiting = self._namespaces[row.namespace] = _OfNamespace()
        growth, earlier = len(row.body), waiting.rows.get(row.id)
        if earlier is not None:
            row.changed |= earlier.changed
            growth -= len(earlier.body)
        waiting.rows[row.id] = row
        waiting.bytes += growth
        self._bytes += growth
        if self._bytes > BYTES_MAX:
            self.write_in_commit(row.namespace, row.id)

    def write_in_commit(self, namespace: str, entity_id: str) -> None:
        row = self.get(namespace, entity_id)
        if row is not None:
            if not self._due:
                self._gate.before_commit(self._write_due)
            self._due.append(row)

    def write_now(self, rows: list[Row]) -> None:
        """Writes what now waits for the same entities, if anything does."""
        newest: list[Row] = []
        for given in rows:
            waiting = self._namespaces.get(given.namespace)
            row = None if waiting is None else waiting.rows.pop(given.id, None)
            if waiting is not None and row is not None:
                newest.append(row)
                waiting.bytes -= len(row.body)
                self._bytes -= len(row.body)
                if not waiting.rows:
                    del self._namespaces[row.namespace]
        if newest:
            self._write(newest)

    async def catch_up(self, namespace: str) -> None:
        """Write all that wait by now, and let the wires run in between."""
        waiting = self._namespaces.get(namespace)
        if waiting is None:
            return
        if waiting.bytes <= _BYTES_PER_TURN:
            self.write_now(list(waiting.rows.values()))
            return
        async with waiting.catching_up:
            turn: list[Row] = []
            size = 0
            for row in sorted(waiting.rows.values(), key=_NUMBER):
                turn.append(row)
                size += len(row.body)
                if size > _BYTES_PER_TURN:
                    self.write_now(turn)
                    turn, size = [], 0
                    await asyncio.sleep(0)
            self.write_now(turn)

    def _write_due(self) -> None:
        rows, self._due = self._due, []
        self.write_now(rows)
