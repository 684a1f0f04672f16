"""Batches the loads of the entities that routes are about to write, when the store is remote.

The commit waits for the load and the writes, so a route's position still commits with its effects.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from headrace.core.gate import Action, Gate
from headrace.twins.log.readers import JournalReaders
from headrace.twins.model.errors import DamagedRow
from headrace.twins.state.cache import EntityCache


class EntityLoader:
    def __init__(self, cache: EntityCache, readers: JournalReaders, gate: Gate) -> None:
        self.is_needed = cache.is_remote
        self._cache = cache
        self._readers = readers
        self._gate = gate
        self._ids: dict[str, set[str]] = {}  # by namespace
        self._writes: list[Callable[[], None]] = []
        self._task: asyncio.Task[None] | None = None

    def must_wait(self, namespace: str, entity_id: str) -> bool:
        """Once one write waits, so do all after it, which keeps their order."""
        return len(self._writes) > 0 or not self._cache.is_loaded(namespace, entity_id)

    def defer(self, namespace: str, entity_id: str, write: Callable[[], None]) -> None:
        """`write` runs before the next commit, with the entity loaded. It must not raise."""
        if not self._writes:
            self._gate.prepare_commit(self._start)
            self._readers.slow_writer()
        self._ids.setdefault(namespace, set()).add(entity_id)
        self._writes.append(write)

    def _start(self, commit: Action) -> None:
        self._task = asyncio.create_task(self._load_and_write(commit))

    async def _load_and_write(self, commit: Action) -> None:
        try:
            while self._ids:
                with suppress(DamagedRow):  # the write to a damaged row then fails on its own
                    await self._cache.load(*self._ids.popitem())
            writes, self._writes = self._writes, []
            for write in writes:
                write()
            commit()
        except Exception as error:
            self._gate.fail(error)
