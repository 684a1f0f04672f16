"""One page of a query, from the matches of several shards.

A page near the start is merged from the start of each shard's matches. For any other, the shards first give
the sort keys of every so-manyth match, in finer and finer rounds, until it is known where in each of them the
page begins. So an offset of a million costs five rounds of small answers.
"""

import asyncio
import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, repeat
from typing import Any, Final

from headrace.cluster.twins.client import Shards
from headrace.cluster.twins.encoding import decode, encode_query
from headrace.twins.calls import Call
from headrace.twins.query.entity_query import (
    PAGE_BYTES_MAX,
    EntityPage,
    EntityQuery,
    PagePart,
    check_page_size,
)
from headrace.twins.state.packing import unpacked_size

_NEAR_THE_START: Final = 64
_SAMPLES_PER_SHARD: Final = 16


class Paging:
    def __init__(
        self, shards: Shards, call: Call, query: EntityQuery, queries: dict[int, EntityQuery]
    ) -> None:
        """`queries` are the shares of `query`, for those shards that may have a match."""
        self._shards = shards
        self._call = call
        self._query = query
        self._queries = queries
        self._share_bytes = PAGE_BYTES_MAX // max(len(queries), 1)

    async def page(self) -> EntityPage:
        query = self._query
        end = query.offset + query.limit if query.limit else 0
        if end <= _NEAR_THE_START or not self._queries:
            spans = dict.fromkeys(self._queries, (0, end))
            parts = await self._ask_each("page", spans, query.count, self._share_bytes)
            if len(parts) == len(spans):
                total = sum(part.total for part in parts.values())
                more = total > query.offset + query.limit or (end > 0 and any(p.more for p in parts.values()))
                return self._page(parts, query.offset, total, more)
        spans, total, more = await self._locate()
        return self._page(await self._fetch(spans), 0, total, more)

    async def _locate(self) -> tuple[dict[int, tuple[int, int]], int, bool]:
        """The offset and the size of each shard's part of the page, the count, and whether more follow."""
        query, shards = self._query, len(self._queries)
        starts, left, total = dict.fromkeys(self._queries, 0), query.offset, None
        while True:
            stride = max(left // (_SAMPLES_PER_SHARD * shards), 1)
            spans = {shard: (start, left + query.limit) for shard, start in starts.items()}
            samples = await self._ask_each("sample", spans, query.count and total is None, stride)
            found = sum(sample.total for sample in samples.values())
            total = found if total is None else total
            if found <= query.offset:
                return {}, total, False
            # Each other shard may have up to `stride - 1` matches that come before a sample, unseen.
            skipped = (left - (shards - 1) * (stride - 1)) // stride
            in_order = (shard for shard, _ in self._merged(samples))
            for shard in islice(in_order, skipped):
                starts[shard] += stride
                left -= stride
            if stride == 1:
                sizes = Counter(islice(in_order, query.limit))
                spans = {shard: (starts[shard], size) for shard, size in sizes.items()}
                return spans, total, found > query.offset + query.limit

    async def _fetch(self, spans: dict[int, tuple[int, int]]) -> dict[int, PagePart]:
        """A part that is larger than its shard's share is fetched alone, within what the others have left."""
        parts = await self._ask_each("page", spans, False, self._share_bytes)
        for shard in spans.keys() - parts.keys():
            size = sum(unpacked_size(packed) for part in parts.values() for packed in part.packed)
            parts |= await self._ask_each("page", {shard: spans[shard]}, False, PAGE_BYTES_MAX - size)
            if shard not in parts:
                check_page_size(PAGE_BYTES_MAX + 1)
        return parts

    async def _ask_each(
        self, name: str, spans: dict[int, tuple[int, int]], count: bool, argument: int
    ) -> dict[int, PagePart]:
        """It leaves out the parts that were too large."""

        async def ask(shard: int, offset: int, limit: int) -> Any:
            query = encode_query(replace(self._queries[shard], offset=offset, limit=limit, count=count))
            return await self._shards.call(shard, name, query, argument, call=self._call, repeatable=True)

        answers = await asyncio.gather(*(ask(shard, *span) for shard, span in spans.items()))
        return {
            shard: PagePart(answer[0], decode(answer[1]), *answer[2:])
            for shard, answer in zip(spans, answers, strict=True)
            if answer is not None
        }

    def _merged(self, parts: dict[int, PagePart]) -> Iterator[tuple[int, int]]:
        """The shard of each entity, and its index in that shard's part. Ties keep the order of creation."""
        order = self._query.order

        def keyed(shard: int, part: PagePart) -> Iterator[tuple[Any, int, int, int]]:
            keys = repeat(()) if order is None else map(order.key_from, part.sort_values)
            return zip(keys, part.numbers, repeat(shard), range(len(part.numbers)), strict=False)

        return (each[2:] for each in heapq.merge(*(keyed(*each) for each in parts.items())))

    def _page(self, parts: dict[int, PagePart], offset: int, total: int, more: bool) -> EntityPage:
        places = islice(self._merged(parts), offset, offset + self._query.limit)
        packed = [parts[shard].packed[index] for shard, index in places]
        return EntityPage([], more, total if self._query.count else None, packed)
