"""Keeps every shard's subscriptions the same as the coordinator's.

Each change raises an edition, which is stored with it. A shard reads the stored subscriptions before it
takes any write, and is then sent each change. The shards of one process share one compiled copy.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final, Protocol

import msgspec
from msgspec.json import encode

from headrace.cluster.transport.rpc import RETRY_GAP_S
from headrace.cluster.twins.client import Shards
from headrace.core.errors import Unavailable
from headrace.core.gate import Gate
from headrace.core.turns import Turns
from headrace.core.waiting import Broadcast, on_disk
from headrace.storage.postgres.twin_documents import PostgresDocuments
from headrace.twins.documents import Document, Documents
from headrace.twins.subscriptions.matching import Indexes, Matcher, reindex
from headrace.twins.subscriptions.service import DOCUMENT_KIND
from headrace.twins.subscriptions.subscription import StoredSubscription, Subscription
from headrace.wires.http.errors import HttpError

EDITION_KIND: Final = "subscriptions edition"

_CHANGES_KEPT_MAX: Final = 1000  # a process that is further behind reads the store again
_APPLY_WITHIN_S: Final = 15

# An edition, a subscription's key and namespace, and its record unless it was deleted.
_Change = tuple[int, str, str, Document | None]


def _edition_in(stored: Iterable[tuple[str, str, Document]]) -> int:
    return next((int(document["edition"]) for _, _, document in stored), 0)


class DefinitionPublisher:
    """The coordinator's side."""

    def __init__(self, documents: Documents, gate: Gate) -> None:
        self._documents = documents
        self._gate = gate
        self._edition = _edition_in(documents.all(EDITION_KIND))
        self._changes: deque[_Change] = deque(maxlen=_CHANGES_KEPT_MAX)
        self._reached: dict[int, int] = {}  # by shard, the edition that it has confirmed
        self._news = Broadcast()

    def changed(self, before: Subscription | None, after: Subscription | None) -> None:
        subscription = after or before
        assert subscription is not None
        self._edition += 1
        record = None if after is None else vars(after.record)
        self._changes.append((self._edition, subscription.key, subscription.namespace, record))
        self._documents.put(EDITION_KIND, "", "", {"edition": self._edition})
        self._news.wake_all()

    async def wait_until_applied(self) -> None:
        edition = self._edition
        with suppress(TimeoutError):
            async with asyncio.timeout(_APPLY_WITHIN_S):
                while min(self._reached.values(), default=-1) < edition:
                    await self._news.wait()
                return
        raise Unavailable("the subscription has changed, but a partition is away; see /readyz")

    async def run(self, shards: Shards) -> None:
        self._reached = dict.fromkeys(shards.numbers[1:], -1)
        await asyncio.gather(*(self._keep_sending(shards, shard) for shard in self._reached))

    async def _keep_sending(self, shards: Shards, shard: int) -> None:
        while True:
            edition, reached = self._edition, self._reached[shard]
            if reached == edition:
                await self._news.wait()
                continue
            count = min(edition - reached, len(self._changes))
            changes = encode([self._changes[index] for index in range(-count, 0)])
            await on_disk(self._gate)
            try:
                await shards.call(shard, "follow subscriptions", edition - count, changes)
            except (Unavailable, HttpError):
                await asyncio.sleep(RETRY_GAP_S)
            else:
                self._reached[shard] = edition
                self._news.wake_all()


class DefinitionUser(Protocol):
    matcher: Matcher

    def subscription_changed(self, key: str, after: Subscription | None) -> None: ...


class DefinitionCopies:
    """A process's side. Each method is given the coordinator's documents."""

    def __init__(self, compiled: Callable[[str, StoredSubscription], Subscription]) -> None:
        self.edition = -1
        self.by_key: dict[str, Subscription] = {}
        self.indexes: Indexes = {}
        self.users: list[DefinitionUser] = []
        self._compiled = compiled
        self._lock = asyncio.Lock()

    async def catch_up(self, documents: PostgresDocuments) -> None:
        async with self._lock:
            await self._read(documents)

    async def follow(self, documents: PostgresDocuments, since: int, encoded: bytes) -> None:
        """The changes that came after the edition `since`."""
        async with self._lock:
            if self.edition < since:
                await self._read(documents)
            turns = Turns()
            for edition, key, namespace, record in msgspec.json.decode(encoded):
                if edition > self.edition:
                    self._put(key, namespace, record)
                    self.edition = edition
                    await turns.give_way()

    async def _read(self, documents: PostgresDocuments) -> None:
        # First, so that the subscriptions are at least as new.
        edition = _edition_in(await documents.fetch_all(EDITION_KIND))
        if edition == self.edition:
            return
        found = await documents.fetch_all(DOCUMENT_KIND)
        stored = {record["key"]: (namespace, record) for namespace, _, record in found}
        turns = Turns()
        for key in self.by_key.keys() - stored.keys():  # first, since another may now have its id
            self._put(key, "", None)
            await turns.give_way()
        for key, (namespace, record) in stored.items():
            if key not in self.by_key or vars(self.by_key[key].record) != record:
                self._put(key, namespace, record)
                await turns.give_way()
        self.edition = edition

    def _put(self, key: str, namespace: str, record: Document | None) -> None:
        after = None if record is None else self._compiled(namespace, StoredSubscription(**record))
        for user in self.users:
            user.matcher.match_coalesced()  # a new subscriber must not hear of what came before it
        reindex(self.indexes, self.by_key.pop(key, None), after)
        if after is not None:
            self.by_key[key] = after
        for user in self.users:
            user.subscription_changed(key, after)
