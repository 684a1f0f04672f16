"""Calls to the shards. An `NgsiError` comes back as itself, and a shard that is away as `Unavailable`."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeVar

from headrace.access.service import Access
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.leases import TWINS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.transport.rpc import RpcClient, UnitUnavailable
from headrace.cluster.twins import service
from headrace.cluster.twins.callers import CallerEncoder
from headrace.core.errors import Unavailable
from headrace.twins.calls import Call
from headrace.twins.model import errors
from headrace.twins.model.jsonld.context import Context
from headrace.twins.sharding import HOME, shard_of
from headrace.twins.tenants import is_snapshot

T = TypeVar("T")

_RETRY_FOR_S: Final = 10
_RETRY_GAP_S: Final = 0.05
_ERRORS: Final = {
    each.name: each
    for each in vars(errors).values()
    if isinstance(each, type) and issubclass(each, errors.NgsiError)
}


def unit_of(shard: int) -> str:
    return TWINS if shard == HOME else partition_unit(shard - 1)


class Shards:
    """The client for calls to the shards. Each process has one."""

    def __init__(self, member: Member, access: Access, home: service.ShardService | None = None) -> None:
        """The coordinator has the `home` shard in its own process."""
        self.partitions = member.nats.metadata.partitions
        self.numbers = range(self.partitions + 1)
        self._member = member
        self._home = home
        self._callers = CallerEncoder(access)
        self._clients: dict[int, RpcClient] = {}

    def of(self, namespace: str, entity_id: str) -> int:
        return shard_of(namespace, entity_id, self.partitions)

    def holding(self, namespace: str) -> Sequence[int]:
        return (HOME,) if is_snapshot(namespace) else self.numbers

    def split(
        self, namespace: str, items: Iterable[T], id_of: Callable[[T], str] = str
    ) -> dict[int, list[T]]:
        """By shard, each in the order in which they were given."""
        parts: dict[int, list[T]] = {}
        for item in items:
            parts.setdefault(self.of(namespace, id_of(item)), []).append(item)
        return parts

    def is_served(self, shard: int) -> bool:
        return self._member.roster.server_of(unit_of(shard)) is not None

    async def call(
        self,
        shard: int,
        name: str,
        *arguments: object,
        call: Call | None = None,
        contexts: Sequence[Context] = (),
        repeatable: bool = False,
    ) -> Any:
        """Runs the shard's handler `name`. The arguments and the result travel as MessagePack.

        With a `call`, the handler gets that before its arguments, and any further `contexts` after them.
        One that is `repeatable`, as a read is, is sent to the next owner if the shard's node is lost.
        """
        caller = None if call is None else self._callers.caller(call, contexts)
        definitions: dict[str, bytes] = {}
        give_up_s = time.monotonic() + _RETRY_FOR_S
        while True:
            try:
                outcome, result = await self._send(shard, [name, arguments, caller, definitions])
            except UnitUnavailable as error:
                if not repeatable or time.monotonic() > give_up_s:
                    raise Unavailable(error.detail) from None
                outcome = service.MOVING
            if outcome == service.LACKS_CONTEXT and call is not None:
                definitions = self._callers.definitions(call, contexts)
            elif outcome != service.MOVING:
                return _result(outcome, result)
            elif time.monotonic() > give_up_s:
                raise Unavailable(f"{unit_of(shard)} is moving to another node")
            else:
                await asyncio.sleep(_RETRY_GAP_S)

    async def call_each(
        self,
        shards: Iterable[int],
        name: str,
        *arguments: object,
        call: Call | None = None,
        repeatable: bool = False,
    ) -> list[Any]:
        """Calls the shards concurrently."""
        calls = (self.call(shard, name, *arguments, call=call, repeatable=repeatable) for shard in shards)
        return await asyncio.gather(*calls)

    async def read_packed(self, namespace: str, entity_ids: list[str]) -> list[bytes | None]:
        """From whichever shards have them."""
        found: dict[str, bytes | None] = {}

        async def read(shard: int, wanted: list[str]) -> None:
            while wanted:
                some = await self.call(shard, "read", namespace, wanted, repeatable=True)
                found.update(zip(wanted, some, strict=False))
                wanted = wanted[len(some) :]

        await asyncio.gather(*(read(*each) for each in self.split(namespace, entity_ids).items()))
        return [found[entity_id] for entity_id in entity_ids]

    async def _send(self, shard: int, request: list[Any]) -> Any:
        if shard == HOME and self._home is not None:  # encoded all the same, so that no shard is special
            return unpack(pack(await self._home.answer(*unpack(pack(request)))))
        if shard not in self._clients:
            self._clients[shard] = RpcClient(self._member, unit_of(shard))
        return await self._clients[shard].call(service.CALL, *request)


def _result(outcome: int, result: Any) -> Any:
    if outcome == service.REFUSED:
        raise _ERRORS.get(result[0], errors.NgsiError)(result[1])
    if outcome == service.DAMAGED:
        raise errors.DamagedRow(result)
    if outcome == service.UNAVAILABLE:
        raise Unavailable(result)
    return result
