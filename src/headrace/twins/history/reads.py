"""Runs a read of history in a thread, over all that was added before it."""

from collections.abc import Callable, Collection
from typing import TypeVar

from headrace.twins.history.scan import ReadSnapshot, SeriesScanner
from headrace.twins.history.store import HistoryStore
from headrace.twins.model.errors import out_of_time

T = TypeVar("T")


class ThreadedReads:
    def __init__(
        self, store: HistoryStore, read_snapshot: Callable[[], ReadSnapshot], limit_s: float
    ) -> None:
        self._store = store
        self._read_snapshot = read_snapshot
        self._limit_s = limit_s

    async def run(
        self,
        namespace: str,
        ids: Collection[str] | None,
        read: Callable[[SeriesScanner], T],
        limit_s: float | None = None,
    ) -> T:
        """`read` looks at no entities but those `ids`, if they are given.

        The limit is by default that of a query. It counts the time for which the read ran.
        """
        limit_s = limit_s or self._limit_s
        try:
            return await self._scan(namespace, ids, read, limit_s)
        except TimeoutError:
            raise out_of_time(limit_s) from None

    async def _scan(
        self, namespace: str, ids: Collection[str] | None, read: Callable[[SeriesScanner], T], limit_s: float
    ) -> T:
        snapshot = self._read_snapshot()
        return await self._store.read(
            lambda reader: read(SeriesScanner(reader, namespace, snapshot)), limit_s
        )
