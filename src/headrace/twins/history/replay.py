"""After a crash, brings back from the journal the history, readings and values that waited in memory.

It reads ahead in blocks, since a store may be a round trip away. Between them the loop runs, since a node of
a cluster must keep its lease. What is committed meanwhile does no harm to the next replay.
"""

import asyncio
from collections.abc import Iterable
from itertools import islice
from typing import Final

from headrace.twins import edits
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.evolution import HistoryStore
from headrace.twins.history.pending import Key
from headrace.twins.journal import Journal, Reading
from headrace.twins.packing import outline_of, revalued
from headrace.twins.readings.live import Live
from headrace.twins.records import DELETE_TEMPORAL, HISTORY_ONLY, Notice, Record, Revision
from headrace.twins.turns import Turns

_BLOCK_ENTRIES: Final = 512


class Replay:
    def __init__(self, journal: Journal, history: HistoryStore, backlog: Backlog, live: Live) -> None:
        self._journal = journal
        self._history = history
        self._backlog = backlog
        self._live = live
        self._rows = live.entities.store
        self._turns = Turns()
        self._folded_before: dict[Key, int] = {}
        self._lagging_from: dict[Key, int] = {}  # the first revision that an entity's row may lack

    async def run(self) -> None:
        entries = self._journal.unfolded()
        while block := list(islice(entries, _BLOCK_ENTRIES)):
            await self._replay_history(block)
        if self._lagging_from:
            # Only now is it known which values were not overtaken by a write of the whole entity.
            entries = self._journal.unfolded()
            while block := list(islice(entries, _BLOCK_ENTRIES)):
                await self._replay_values(block)
        keys = list(self._lagging_from)
        for start in range(0, len(keys), _BLOCK_ENTRIES):
            await self._settle(keys[start : start + _BLOCK_ENTRIES])
        self._backlog.rest()  # or its next step would fold all of this at once

    async def _replay_history(self, block: list[tuple[int, Record | Reading]]) -> None:
        self._journal.load_sources({entry.source for _, entry in block if isinstance(entry, Reading)})
        keys = [self._key_of(entry) for _, entry in block]
        for namespace, ids in _by_namespace([key for key in keys if key not in self._folded_before]).items():
            self._folded_before.update({(namespace, entity_id): 0 for entity_id in ids})
            for evolution in self._history.evolutions_of(namespace, ids):
                self._folded_before[namespace, evolution.id] = evolution.folded_before
        await self._load([keys[index] for index, item in enumerate(block) if isinstance(item[1], Reading)])
        for index, (offset, entry) in enumerate(block):
            self._replay_entry(keys[index], offset, entry)
            await self._turns.give_way()

    def _replay_entry(self, key: Key, offset: int, entry: Record | Reading) -> None:
        if isinstance(entry, Notice):
            if entry.operation == DELETE_TEMPORAL:  # its mark went with it, so we have just revived it
                self._row_was_written(key)
                self._backlog.discard(key)
        elif offset < self._folded_before[key]:
            return
        elif isinstance(entry, Reading):
            self._live.replay(offset, self._journal.source(entry.source), entry)
        else:
            if entry.row_lags:
                if key in self._live.unsettled:  # those readings were settled first, which wrote the row
                    self._row_was_written(key)
                self._lagging_from.setdefault(key, offset)
            elif entry.effect != HISTORY_ONLY:
                self._row_was_written(key)
            self._backlog.apply(entry, offset)

    def _row_was_written(self, key: Key) -> None:
        self._live.forget(key)
        self._lagging_from.pop(key, None)

    async def _replay_values(self, block: list[tuple[int, Record | Reading]]) -> None:
        revisions: list[Revision] = []
        for offset, entry in block:
            if isinstance(entry, Revision) and entry.row_lags:
                first = self._lagging_from.get((entry.namespace, entry.id))
                if first is not None and offset >= first:
                    revisions.append(entry)
        await self._load([(revision.namespace, revision.id) for revision in revisions])
        for revision in revisions:
            self._write_again(revision)
            await self._turns.give_way()

    def _write_again(self, revision: Revision) -> None:
        """The row may have it already, and even later readings. What follows it is replayed too."""
        rows, namespace, entity_id = self._rows, revision.namespace, revision.id
        packed = rows.packed(namespace, entity_id)
        change = None if packed is None else revalued(packed, outline_of(packed), revision.attrs, revision.at)
        if change is not None:
            rows.revalue(namespace, entity_id, change)
        elif (entity := rows.get(namespace, entity_id)) is not None:
            rows.put(namespace, entity_id, edits.appended(entity, {"attrs": revision.attrs}, revision.at)[0])

    async def _settle(self, keys: list[Key]) -> None:
        """The readings that are left came after the values."""
        await self._load([key for key in keys if key in self._live.unsettled])
        for namespace, entity_id in keys:
            self._live.release(namespace, entity_id)

    async def _load(self, keys: list[Key]) -> None:
        await asyncio.sleep(0)
        for namespace, ids in _by_namespace(keys).items():
            await self._rows.load(namespace, ids)

    def _key_of(self, entry: Record | Reading) -> Key:
        if isinstance(entry, Reading):
            source = self._journal.source(entry.source)
            return source.namespace, source.id
        return entry.namespace, entry.id


def _by_namespace(keys: Iterable[Key]) -> dict[str, set[str]]:
    ids: dict[str, set[str]] = {}
    for namespace, entity_id in keys:
        ids.setdefault(namespace, set()).add(entity_id)
    return ids
