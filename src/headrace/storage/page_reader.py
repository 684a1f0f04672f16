"""Makes a query's answer out of the stored entities that a store's SQL yields."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

from headrace.twins.entity_query import EntityQuery, Page, check_page_size, page_of
from headrace.twins.model import Entity
from headrace.twins.packing import unpack, unpacked_size

Bodies = Iterable[tuple[bytes]]  # rows, in the order of creation


class PageReader:
    def __init__(
        self,
        query: EntityQuery,
        body_of: Callable[[str], bytes | None],
        deadline: float,
        entity_bytes_max: float = math.inf,
    ) -> None:
        """It gives up, with `TimeoutError`, at the deadline or at an entity that is too large to begin."""
        self._query = query
        self._body_of = body_of
        self._deadline = deadline
        self._entity_bytes_max = entity_bytes_max
        self._last_bytes = 0
        self._page_bytes = 0

    def page_of_matches(self, matches: Bodies) -> Page:
        """They start at the query's offset, and go one past its limit. The caller counts."""
        packed: list[bytes] = []
        more = False
        for (body,) in matches:
            if len(packed) < self._query.limit:
                self._page_bytes += unpacked_size(body)
                check_page_size(self._page_bytes)
                self._check_time()
                packed.append(body)
            else:
                more = True
        return Page([], more, packed=packed)

    def page_of_candidates(self, candidates: Bodies) -> Page:
        return page_of(self._query, self._matches(candidates), self._lookup, self._keep)

    def ids_of_candidates(self, candidates: Bodies) -> list[str]:
        return [entity["id"] for entity in self._matches(candidates)]

    def _matches(self, candidates: Bodies) -> Iterator[Entity]:
        matches = self._query.predicate(self._lookup, self._check_time)
        for (body,) in candidates:
            entity = self._decoded(body)
            if matches(entity):
                self._last_bytes = unpacked_size(body)  # its links may have been read since
                yield entity

    def _lookup(self, entity_id: str) -> Entity | None:
        self._check_time()
        body = self._body_of(entity_id)
        return None if body is None else self._decoded(body)

    def _decoded(self, body: bytes) -> Entity:
        self._last_bytes = unpacked_size(body)
        if self._last_bytes > self._entity_bytes_max or time.monotonic() > self._deadline:
            raise TimeoutError
        return unpack(body)

    def _keep(self, entity: Entity) -> Entity:
        """Counts the entity that was read last towards the page."""
        self._page_bytes += self._last_bytes
        check_page_size(self._page_bytes)
        return entity

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError
