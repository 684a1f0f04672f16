"""Distributes an unsharded store's history to the shards. Instances keep their ids, values and times.

A series' key moves into its shard's range, to the place that it had in the range of shard 0. Pages go first,
and then each entity's chunks and its record. Each step is committed as a whole and takes what it moves out of
shard 0, so after a kill the work begins again with what is left there.
"""

import asyncio
import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Final, NamedTuple, TypeVar

import msgspec
import numpy as np

from headrace.twins.history.blocks import Block, data_with_key
from headrace.twins.history.columns import Array
from headrace.twins.history.rewriting import Rewriter, with_data
from headrace.twins.history.store import (
    NUMBERS_PER_SHARD,
    Bounds,
    EntityHistory,
    HistoryReader,
    HistoryStore,
    ShardState,
    Update,
)

T = TypeVar("T")
Place = tuple[str, str]  # a namespace and an id

_ENTITIES_PER_STEP: Final = 512
_CHUNKS_PER_STEP: Final = 256
_PAGES_PER_STEP: Final = 48


class _Owners(NamedTuple):
    """The keys of all series in order, and the shard of each."""

    keys: Array
    shards: Array

    def shards_of(self, keys: Array) -> Array:
        """A deleted series stays in shard 0, which frees it."""
        places = self.keys.searchsorted(keys, "right") - 1
        return np.where(self.keys[places] == keys, self.shards[places], 0)


class HistoryDistribution:
    """The head of shard 0 must be flushed, and no shard may be running."""

    def __init__(self, stores: Sequence[HistoryStore], shard_of: Callable[[str, str], int]) -> None:
        """`stores` are by shard, and share one commit. `shard_of` takes a namespace and an id."""
        self._stores = stores
        self._shard_of = shard_of
        self._states: list[ShardState] = []

    async def run(self, report: Callable[[int, int], None]) -> None:
        """`report` is told how much is done, and of how much."""
        self._states = [await store.read(lambda reader: reader.state(), math.inf) for store in self._stores]
        unsharded = self._states[0]
        for shard, (store, state) in enumerate(zip(self._stores, self._states, strict=True)):
            state.last_key = max(state.last_key, shard * NUMBERS_PER_SHARD + unsharded.last_key)
            state.last_block = max(state.last_block, shard * NUMBERS_PER_SHARD + unsharded.last_block)
            state.rolled_up_before = max(state.rolled_up_before, unsharded.rolled_up_before)
            store.apply(Update(state))
        owners = await self._owners()
        segments = await self._read(lambda reader: reader.segments())
        done, total = 0, sum(each.series for each in segments) + int(np.count_nonzero(owners.shards))
        for segment in segments:
            unsharded.last_block += 1
            move = partial(
                self._move_pages, owners=owners, segment=segment.segment, staying_segment=unsharded.last_block
            )
            while series := await self._step(move):
                report(done := done + series, total)
        place: Place | None = "", ""
        while place is not None:
            place, series = await self._step(partial(self._move_entities, after=place))
            report(done := done + series, total)

    async def _read(self, query: Callable[[HistoryReader], T]) -> T:
        return await self._stores[0].read(query, math.inf)

    async def _step(self, work: Callable[[list[Rewriter]], T]) -> T:
        def compute(reader: HistoryReader) -> tuple[T, list[Update]]:
            rewriters = [Rewriter(reader, state) for state in self._states]
            return work(rewriters), [each.result() for each in rewriters]

        result, updates = await self._read(compute)
        # Shard 0 goes first, which frees the ids of its chunks.
        for store, update in zip(self._stores, updates, strict=True):
            store.apply(update)
        return result

    async def _owners(self) -> _Owners:
        keys, shards = array("q", [0]), array("B", [0])

        def add_some(reader: HistoryReader, after: Place) -> Place | None:
            records = reader.entities_after(*after, _ENTITIES_PER_STEP)
            for namespace, record in records:
                keys.extend(own := _keys_of(record))
                shards.extend([self._shard_of(namespace, record.id)] * len(own))
            return (records[-1][0], records[-1][1].id) if records else None

        place: Place | None = "", ""
        while place is not None:
            place = await self._read(partial(add_some, after=place))
        order = await asyncio.to_thread(np.argsort, keys)
        return _Owners(np.asarray(keys)[order], np.asarray(shards)[order])

    def _move_pages(
        self, rewriters: list[Rewriter], owners: _Owners, segment: int, staying_segment: int
    ) -> int:
        """Moves some of the segment's pages. Returns how many series they had, or 0 once none are left."""
        pages = rewriters[0].reader.pages_of([segment], _PAGES_PER_STEP)
        columns = rewriters[0].take(pages).ordered()
        shards = owners.shards_of(columns.keys)
        for shard in np.unique(shards).tolist():
            own, first = columns[shards == shard], shard * NUMBERS_PER_SHARD
            rewriters[shard].add_pages(
                replace(own, keys=own.keys + first), first + segment if shard else staying_segment
            )
        return sum(page.series for page in pages)

    def _move_entities(self, rewriters: list[Rewriter], after: Place) -> tuple[Place | None, int]:
        """Returns where the next step begins, and how many series it has finished."""
        reader = rewriters[0].reader
        records = reader.entities_after(*after, _ENTITIES_PER_STEP)
        leaving = [
            (name, record, shard) for name, record in records if (shard := self._shard_of(name, record.id))
        ]
        shards = {key: shard for _, record, shard in leaving for key in _keys_of(record)}
        tier_keys = {key for _, record, _ in leaving for _, _, key in record.tiers}
        chunks = reader.chunks_of(list(shards), Bounds(), _CHUNKS_PER_STEP) if shards else []
        rewriters[0].discard(chunks)
        for info, data in with_data(reader, chunks):
            shard = shards[info.key_min]
            key = shard * NUMBERS_PER_SHARD + info.key_min
            moved = data if info.key_min in tier_keys else data_with_key(data, key)
            rewriters[shard].update.added.append(Block(info.with_key(key), moved))
        if len(chunks) == _CHUNKS_PER_STEP:
            return after, 0
        for namespace, record, shard in leaving:
            rewriters[shard].update.entities[namespace, record.id] = _moved(record, shard * NUMBERS_PER_SHARD)
        return (records[-1][0], records[-1][1].id) if records else None, len(shards)


def _keys_of(record: EntityHistory) -> list[int]:
    return [key for _, _, key in (*record.series, *record.tiers)]


def _moved(record: EntityHistory, first: int) -> EntityHistory:
    series = [(name, dataset_id, first + key) for name, dataset_id, key in record.series]
    tiers = [(first + key, width, first + own) for key, width, own in record.tiers]
    return msgspec.structs.replace(record, series=series, tiers=tiers)
