"""What a partition's `lookup` stages read: its own shard at once, and copies of the others' twins."""

import asyncio
from typing import Any

from headrace.cluster.member import Member
from headrace.cluster.routes.lookups import COPIES_BYTES_MAX, SERVICE, RemoteTwinReads
from headrace.cluster.twins.client import Shards, unit_of
from headrace.core.gate import Action
from headrace.routes.lookup.reads import Selectors, TwinReads


class ShardedTwinReads:
    def __init__(self, member: Member, shards: Shards, own: int, own_reads: TwinReads) -> None:
        self._member = member
        self._shards = shards
        self._by_shard = {own: own_reads}
        self._links: list[asyncio.Task[None]] = []

    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        shard = self._shards.of(namespace, entity_id)
        if (reads := self._by_shard.get(shard)) is None:
            reads = self._by_shard[shard] = remote = RemoteTwinReads(
                COPIES_BYTES_MAX // self._shards.partitions
            )
            self._links.append(self._member.keep_open(unit_of(shard), SERVICE, remote.connect))
        return reads.read(namespace, entity_id, selectors, on_loaded)

    def close(self) -> None:
        for link in self._links:
            link.cancel()
