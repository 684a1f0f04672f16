"""Answers queries by reading every entity of the namespace."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from headrace.twins.entity_query import EntityQuery, Page, check_page_size, page_of
from headrace.twins.errors import out_of_time
from headrace.twins.model import Entity
from headrace.twins.query.scheduler import Scheduler, Turn
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.packing import unpack, unpacked_size
from headrace.twins.turns import Turns

T = TypeVar("T")


class Search:
    def __init__(self, cache: EntityCache, timeout_s: float) -> None:
        self._cache = cache
        self._timeout_s = timeout_s
        self._scheduler = Scheduler()

    async def query(self, namespace: str, query: EntityQuery) -> Page:
        rows = await self._rows(namespace)
        page = await self._run(rows, query, lambda found: page_of(query, found, partial(_lookup, rows)))
        check_page_size(sum(unpacked_size(rows[entity["id"]]) for entity in page.entities))
        return page

    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]:
        return await self._run(await self._rows(namespace), query, lambda found: [e["id"] for e in found])

    async def matching_among(self, namespace: str, query: EntityQuery, others: Iterable[Entity]) -> list[str]:
        matches = query.brief_predicate(lambda entity_id: self._cache.get(namespace, entity_id))
        ids, turns, deadline = [], Turns(), time.monotonic() + self._timeout_s
        for entity in others:
            if matches(entity):
                ids.append(entity["id"])
            self._check_time(deadline)
            await turns.give_way()
        return ids

    async def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        """Rows of entity types, attribute, attribute type and count. An attribute of "" counts entities."""
        counts: Counter[tuple[tuple[str, ...], str, str]] = Counter()
        for entity in map(unpack, (await self._rows(namespace)).values()):
            types = tuple(entity["type"])
            counts[types, "", ""] += 1
            for name, instances in entity["attrs"].items():
                counts.update((types, name, instance["type"]) for instance in instances)
        return [(list(types), name, kind, count) for (types, name, kind), count in counts.items()]

    async def _rows(self, namespace: str) -> dict[str, bytes]:
        return {
            entity_id: packed async for page in self._cache.scan(namespace) for _, entity_id, packed in page
        }

    async def _run(
        self, rows: dict[str, bytes], query: EntityQuery, use: Callable[[Iterator[Entity]], T]
    ) -> T:
        def work(turn: Turn) -> T:
            matches = query.predicate(partial(_lookup, rows), turn.check)

            def found() -> Iterator[Entity]:
                for entity in map(unpack, rows.values()):
                    turn.check()
                    if matches(entity):
                        yield entity

            return use(found())

        try:
            return await self._scheduler.run(work, self._timeout_s)
        except TimeoutError:
            raise out_of_time(self._timeout_s) from None

    def _check_time(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise out_of_time(self._timeout_s)


def _lookup(rows: dict[str, bytes], entity_id: str) -> Entity | None:
    return unpack(rows[entity_id]) if entity_id in rows else None
