"""Reads the entities that a subscription's `q` or `join` leads to, from whichever shards hold them.

A commit may wait for these reads. So they have a service of their own, whose answers wait for no commit:
otherwise two shards could each wait for the other's.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar

import msgspec
from msgspec.json import encode

from headrace.cluster.member import Member
from headrace.cluster.transport.rpc import RETRY_GAP_S, RpcClient, UnitUnavailable, serve_rpc
from headrace.cluster.twins.client import unit_of
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import DamagedRow
from headrace.twins.sharding import shard_of
from headrace.twins.state.links import Missed
from headrace.twins.write.entities import Entities

T = TypeVar("T")

SERVICE: Final = "linked entities"
_IDS_PER_CALL: Final = 64

_Fetched = dict[tuple[str, str], Entity | str | None]  # text says why one cannot be read


class ShardLinks:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._partitions = member.nats.metadata.partitions
        self._local: dict[int, Entities] = {}  # the shards of this process
        self._clients: dict[int, RpcClient] = {}
        self._missed: Missed = {}
        self._fetched: _Fetched = {}

    def add(self, shard: int, entities: Entities) -> None:
        self._local[shard] = entities
        serve_rpc(self._member, unit_of(shard), None, {"read": partial(_read, entities)}, SERVICE)

    def remove(self, shard: int) -> None:
        del self._local[shard]
        self._member.withdraw(unit_of(shard), SERVICE)

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        if (namespace, entity_id) in self._fetched:
            found = self._fetched[namespace, entity_id]
            if isinstance(found, str):
                raise DamagedRow(found)
            return found
        entities = self._local.get(shard_of(namespace, entity_id, self._partitions))
        if entities is not None and entities.cache.is_loaded(namespace, entity_id):
            return entities.get(namespace, entity_id)
        self._missed.setdefault(namespace, set()).add(entity_id)
        return None

    def attempt(self, work: Callable[[], T], fetched: _Fetched | None = None) -> tuple[T, Missed]:
        self._fetched = fetched or {}
        try:
            return work(), self._missed
        finally:
            self._missed, self._fetched = {}, {}

    async def complete(self, work: Callable[[], T]) -> T:
        """It waits for a shard that is away."""
        fetched: _Fetched = {}
        while True:
            result, missed = self.attempt(work, fetched)
            if not missed:
                return result
            wanted: dict[tuple[int, str], list[str]] = {}
            for namespace, ids in missed.items():
                for each in ids:
                    wanted.setdefault((shard_of(namespace, each, self._partitions), namespace), []).append(
                        each
                    )
            await asyncio.gather(*(self._fetch(*place, ids, fetched) for place, ids in wanted.items()))

    async def _fetch(self, shard: int, namespace: str, ids: list[str], fetched: _Fetched) -> None:
        while some := ids[-_IDS_PER_CALL:]:
            try:
                answer = await self._ask(shard, namespace, some)
            except UnitUnavailable:
                if not self._local:  # this process is stopping, and no commit may wait for ever
                    raise
                await asyncio.sleep(RETRY_GAP_S)
                continue
            for entity_id, found in zip(some, msgspec.json.decode(answer), strict=True):
                fetched[namespace, entity_id] = found
            del ids[-_IDS_PER_CALL:]

    async def _ask(self, shard: int, namespace: str, ids: list[str]) -> bytes:
        if shard in self._local:
            return await _read(self._local[shard], namespace, ids)
        if shard not in self._clients:
            self._clients[shard] = RpcClient(self._member, unit_of(shard), SERVICE)
        return bytes(await self._clients[shard].call("read", namespace, ids))


async def _read(entities: Entities, namespace: str, ids: list[str]) -> bytes:
    with suppress(DamagedRow):
        await entities.load(namespace, ids)
    found: list[Entity | str | None] = []
    for entity_id in ids:
        try:
            found.append(await entities.fetch(namespace, entity_id))
        except DamagedRow as error:
            found.append(str(error))
    return encode(found)
