"""Erases entities from all that the twins store, and then from the store's files.

An erasure is stored before it begins, and each of its steps can be repeated. So the next start finishes one
that a crash cut short.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Final
from uuid import uuid4

from headrace.core.errors import Unavailable
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.facade import Twins
from headrace.twins.history.rights import history_test
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.entity_query import Selector
from headrace.twins.receivers.service import Receivers
from headrace.twins.sharding import HOME

_log = logging.getLogger(__name__)

_RETRY_S: Final = 2
_ERASURE: Final = "erasure"
_PURGE: Final = "purge"  # this record holds no ids, so it may stay until the files are rewritten


@dataclass
class Erased:
    entities: int = 0
    histories: int = 0
    snapshot_copies: int = 0
    changes: int = 0
    notifications: int = 0


class Eraser:
    def __init__(
        self, twins: Twins, receivers: Receivers, purge_files: Callable[[], Awaitable[None]]
    ) -> None:
        """`purge_files` rids the store's files of all that is deleted, or raises `Unavailable`."""
        self._twins = twins
        self._receivers = receivers
        self._shards = twins.erasures
        self._purge_files = purge_files
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Erased]] = set()

    def start(self) -> None:
        documents = self._twins.documents
        unfinished = list(documents.all(_ERASURE))
        for tenant, key, fields in unfinished:
            self._spawn(self._run(tenant, key, **fields))
        if not unfinished and list(documents.all(_PURGE)):
            self._spawn(self._purge(Erased()))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def check_rights(self, call: Call, ids: list[str] | None) -> None:
        """Raises `Forbidden`."""
        if ids is not None and call.grants("write"):
            may_write = await history_test(self._twins.history.entities, call, "write", [Selector(ids=ids)])
            for entity_id in ids:
                # What is left of a twin without a state or a history could be of any type.
                if not may_write(entity_id, list(await self._types(call.tenant, [entity_id])) or ["*"]):
                    raise call.refusal("write")
        elif not call.principal.unrestricted:
            call.require("write", await self._types(call.tenant, ids))

    async def with_alarms(self, tenant: str, ids: list[str]) -> list[str]:
        """An alarm is an entity of its own, which repeats its twin's id and values."""
        found = set(ids)
        for entity_id in ids:
            query = read_parameters(
                {"type": "Alarm", "q": f"twin=={json.dumps(entity_id, ensure_ascii=False)}"}, CORE
            )
            found.update(await self._twins.entities.matching_ids(tenant, query))
        return sorted(found)

    async def erase(self, tenant: str, ids: list[str] | None) -> Erased:
        """Erases `ids`, or with None the whole tenant. It runs to its end even if the caller is cancelled."""
        key = uuid4().hex
        self._twins.documents.put(_ERASURE, tenant, key, {"ids": ids})
        return await asyncio.shield(self._spawn(self._run(tenant, key, ids)))

    async def _types(self, tenant: str, ids: list[str] | None) -> set[str]:
        return set[str]().union(*await asyncio.gather(*(each.types(tenant, ids) for each in self._shards)))

    async def _run(
        self,
        tenant: str,
        key: str,
        ids: list[str] | None,
        before: list[int] | None = None,
        delay_s: float = 0,
    ) -> Erased:
        """Once only the journals are left, `before` has the offset up to which each shard's is redacted."""
        documents, erased = self._twins.documents, Erased()
        await asyncio.sleep(delay_s)
        async with self._lock:
            try:
                if before is None:
                    before = await self._delete(tenant, ids, erased)
                    documents.put(_ERASURE, tenant, key, {"ids": ids, "before": before})
                await on_disk(self._twins.gate)
                for shard, offset in zip(self._shards, before, strict=False):  # it may have begun unsharded
                    erased.changes += await shard.redact(tenant, ids, offset)
            except Unavailable as error:
                self._spawn(self._run(tenant, key, ids, before, _RETRY_S))
                raise Unavailable(f"{error}. The erasure is stored, and goes on as soon as it can") from None
            documents.delete(_ERASURE, tenant, key)
            documents.put(_PURGE, "", "", {})
        return await self._purge(erased)

    async def _delete(self, tenant: str, ids: list[str] | None, erased: Erased) -> list[int]:
        """Deletes from everything but the journals. Returns each shard's journal offset after that."""
        twins, chosen = self._twins, None if ids is None else frozenset(ids)
        await on_disk(twins.gate)  # no shard may begin what the next start would not finish
        deleted = await asyncio.gather(*(shard.delete(tenant, ids) for shard in self._shards))
        erased.entities = sum(each.entities for each in deleted)
        erased.histories = sum(each.histories for each in deleted)
        erased.snapshot_copies = await self._delete_copies(tenant, ids)
        erased.notifications = await twins.subscriptions.redact(tenant, chosen)
        erased.notifications += self._receivers.erase(tenant, chosen)
        twins.entity_maps.forget(tenant, chosen)
        before = [each.before for each in deleted]
        if twins.registrar is not None:  # it has only now withdrawn the entities of other shards
            before[HOME] = twins.journal.next_offset
        return before

    async def _purge(self, erased: Erased) -> Erased:
        """Erasures that waited for the lock go first, and one rewriting then serves them all."""
        documents = self._twins.documents
        async with self._lock:
            if list(documents.all(_PURGE)):
                try:
                    await on_disk(self._twins.gate)
                    await self._purge_files()
                except Unavailable as error:
                    raise Unavailable(
                        f"the data is deleted, but may still be in the store's files: {error}. "
                        "Erase again, or else the next start does"
                    ) from None
                documents.delete(_PURGE, "", "")
        return erased

    async def _delete_copies(self, tenant: str, ids: list[str] | None) -> int:
        """A snapshot may be cloned meanwhile, so it goes on until it has seen them all."""
        done: set[str] = set()
        count = 0
        while namespaces := set(await self._twins.snapshots.filled_namespaces(tenant)) - done:
            for namespace in namespaces:
                count += (await self._shards[HOME].delete(namespace, ids)).twins
            done |= namespaces
        return count

    def _spawn(self, work: Coroutine[Any, Any, Erased]) -> asyncio.Task[Erased]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Erased]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            is_expected = isinstance(error, Unavailable)
            _log.error("an erasure is unfinished: %s", error, exc_info=None if is_expected else error)
