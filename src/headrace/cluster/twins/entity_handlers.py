"""What a shard answers about its entities. `sharded_entities` asks."""

from typing import Any, Final

from headrace.cluster.transport.rpc import Handler
from headrace.cluster.twins.encoding import (
    decode,
    decode_query,
    decode_writes,
    encode,
    encode_result,
    types_from,
)
from headrace.twins.calls import Call
from headrace.twins.model.errors import TooManyResults
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.projection import EVERYTHING
from headrace.twins.query.entity_query import EntityQuery, PagePart
from headrace.twins.shard import Shard
from headrace.twins.write.operations import visible_to

_READ_IDS_MAX: Final = 1000
_READ_BYTES: Final = 2 << 20  # an answer stops at the entity that passes this


class EntityHandlers:
    def __init__(self, shard: Shard) -> None:
        self.handlers: dict[str, Handler] = {
            "write": self._write,
            "write batch": self._write_batch,
            "purge": self._purge,
            "drop tenant": self._drop_tenant,
            "retrieve": self._retrieve,
            "retrieve packed": shard.operations.retrieve_packed,
            "read": self._read,
            "page": self._page,
            "sample": self._sample,
            "ids": self._ids,
            "grid": self._grid,
            "types": self._types,
            "load progress": shard.operations.load_progress,
            "counts": self._counts,
        }
        self._shard = shard
        self._entities = shard.entities
        self._operations = shard.operations

    async def _write(self, call: Call, encoded: bytes, *contexts: Context) -> bytes:
        [write] = decode_writes(encoded, list(contexts))
        return encode_result(await self._operations.write(call, write))

    async def _write_batch(self, call: Call, encoded: bytes, *contexts: Context) -> bytes:
        return encode_result(await self._operations.write_batch(call, decode_writes(encoded, list(contexts))))

    async def _purge(self, call: Call, query: bytes, *lists: list[str] | None) -> bytes:
        keep, drop = (None if names is None else frozenset(names) for names in lists)
        return encode_result(await self._operations.purge(call, decode_query(query), keep, drop))

    async def _drop_tenant(self, call: Call) -> None:
        tenants, journal = self._shard.tenants, self._shard.journal
        tenants.forget_deletions_before(journal.first_offset)
        with tenants.closed(call.tenant):
            await self._operations.empty_tenant(call)
            tenants.remove(call.tenant, journal.next_offset)

    async def _retrieve(self, call: Call, entity_id: str, types: bytes) -> bytes:
        return encode(await self._operations.retrieve(call, entity_id, types_from(decode(types)), EVERYTHING))

    async def _read(self, namespace: str, entity_ids: list[str]) -> list[bytes | None]:
        """Reads the entities in order, and stops after about `_READ_BYTES`."""
        found, size = await self._entities.read_packed(namespace, entity_ids[:_READ_IDS_MAX]), 0
        for index, packed in enumerate(found):
            if (size := size + len(packed or b"")) > _READ_BYTES:
                return found[: index + 1]
        return found

    async def _page(self, call: Call, query: bytes, bytes_max: int) -> Any:
        """None for a page of more than `bytes_max`."""
        search = await self._entities.searching()
        try:
            return _sendable(await search.part(call.namespace, _visible(call, query), bytes_max))
        except TooManyResults:
            return None

    async def _sample(self, call: Call, query: bytes, stride: int) -> Any:
        search = await self._entities.searching()
        return _sendable(await search.sample(call.namespace, _visible(call, query), stride))

    async def _ids(self, call: Call, query: bytes) -> Any:
        search = await self._entities.searching()
        return await search.numbered_ids(call.namespace, _visible(call, query))

    async def _grid(self, call: Call, query: bytes, view: Any, across: int) -> Any:
        search = await self._entities.searching()
        return await search.grid(call.namespace, _visible(call, query), view, across)

    async def _types(self, call: Call) -> Any:
        catalog = await self._operations.type_catalog(call)
        return dict(catalog.entity_counts), dict(catalog.instance_counts), catalog.types

    async def _counts(self) -> Any:
        [counts] = await self._operations.counts()
        return counts.entities, counts.changes, counts.writes, counts.readings_ahead


def _visible(call: Call, query: bytes) -> EntityQuery:
    return visible_to(call, decode_query(query))


def _sendable(part: PagePart) -> Any:
    return part.numbers, encode(part.sort_values), part.packed, part.total, part.more
