"""Rows whose new values are only in memory and in the twins' journal, which restores them after a crash.

Writing a row costs a page of the file. So it waits until its history is folded, or until a query needs it,
and then shares that page with its neighbours.
"""

import asyncio
from collections.abc import Callable
from operator import attrgetter
from typing import Final

from headrace.core.gate import Gate
from headrace.storage.kept_rows import Row, key_of

BYTES_MAX = 32 << 20

_ROWS_PER_TURN: Final = 256
_NUMBER: Final = attrgetter("number")


class UnwrittenRows:
    def __init__(self, gate: Gate, write: Callable[[list[Row]], None]) -> None:
        self._gate = gate
        self._write = write
        self._rows: dict[object, Row] = {}
        self._bytes = 0
        self._due: list[object] = []
        self._catching_up = asyncio.Lock()

    def get(self, key: object) -> Row | None:
        return self._rows.get(key)

    def add(self, key: object, row: Row) -> None:
        earlier = self._rows.get(key)
        if earlier is not None:
            row.changed |= earlier.changed
            self._bytes -= len(earlier.body)
        self._rows[key] = row
        self._bytes += len(row.body)
        if self._bytes > BYTES_MAX:
            self.write_in_commit(key)

    def write_in_commit(self, key: object) -> None:
        if key in self._rows:
            if not self._due:
                self._gate.before_commit(self._write_due)
            self._due.append(key)

    def write_now(self, keys: list[object]) -> None:
        rows = [self._rows.pop(key) for key in keys if key in self._rows]
        if rows:
            self._bytes -= sum([len(row.body) for row in rows])
            self._write(rows)

    async def catch_up(self) -> None:
        """Write all that wait by now, and let the wires run in between."""
        if len(self._rows) <= _ROWS_PER_TURN:
            self.write_now(list(self._rows))
            return
        async with self._catching_up:
            rows = sorted(self._rows.values(), key=_NUMBER)
            for start in range(0, len(rows), _ROWS_PER_TURN):
                if start:
                    await asyncio.sleep(0)
                self.write_now(
                    [key_of(row.namespace, row.id) for row in rows[start : start + _ROWS_PER_TURN]]
                )

    def _write_due(self) -> None:
        keys, self._due = self._due, []
        self.write_now(keys)
