"""The coordinator's side: it asks the shards for their share of each answer, and serves their calls."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Final

import msgspec

from headrace.cluster.member import Member
from headrace.cluster.traces import NotificationSteps
from headrace.cluster.transport.rpc import RETRY_GAP_S
from headrace.cluster.twins.client import Shards, unit_of
from headrace.cluster.twins.service import ShardService
from headrace.cluster.twins.subscriptions.contexts import encoded_context
from headrace.cluster.twins.subscriptions.definitions import DefinitionPublisher
from headrace.cluster.twins.subscriptions.links import ShardLinks
from headrace.cluster.twins.subscriptions.relay import BatchRequests, Relay
from headrace.core.errors import Unavailable
from headrace.twins.calls import Write
from headrace.twins.documents import Document
from headrace.twins.facade import Twins
from headrace.twins.shard import Shard
from headrace.twins.sharding import HOME
from headrace.twins.subscriptions.links import LinkReader
from headrace.twins.subscriptions.other_shards import OtherShards
from headrace.twins.subscriptions.status import DeliveryHealth, DeliveryStatus
from headrace.twins.subscriptions.subscription import Subscription

_KEYS_PER_CALL: Final = 1000
_REACH_WITHIN_S: Final = 10


class RemoteShards(OtherShards):
    def __init__(self, member: Member, shards: Shards, home: Shard) -> None:
        self._member = member
        self._shards = shards
        self._others = shards.numbers[1:]
        self._links = ShardLinks(member)
        self._links.add(HOME, home.entities)
        self._batches = BatchRequests()
        self._definitions = DefinitionPublisher(home.documents, home.gate)

    @contextmanager
    def serving(self, twins: Twins, service: ShardService, steps: NotificationSteps) -> Iterator[None]:
        relay = Relay(twins.subscriptions, self._shards, self._batches, steps)
        service.handlers["relay"] = relay.take
        service.handlers["sent through"] = relay.sent_through
        service.handlers["notification context"] = partial(encoded_context, twins.contexts)
        publishing = self._member.spawn(self._definitions.run(self._shards))
        try:
            yield
        finally:
            publishing.cancel()
            self._links.remove(HOME)

    def links(self, own: LinkReader) -> LinkReader:
        return self._links

    def subscription_changed(self, before: Subscription | None, after: Subscription | None) -> None:
        self._definitions.changed(before, after)

    def batch(self, writes: list[Write]) -> AbstractContextManager[None]:
        return self._batches.running(writes)

    async def wait_until_reachable(self) -> None:
        for _ in range(round(_REACH_WITHIN_S / RETRY_GAP_S)):
            if not (away := [shard for shard in self._others if not self._shards.is_served(shard)]):
                return
            await asyncio.sleep(RETRY_GAP_S)
        raise Unavailable(f"no node serves {unit_of(away[0])} now; see /readyz on each node")

    async def wait_until_applied(self) -> None:
        await self._definitions.wait_until_applied()

    async def statuses(self, keys: list[str]) -> list[dict[str, DeliveryStatus]]:
        found: list[dict[str, DeliveryStatus]] = [{} for _ in self._others]
        for start in range(0, len(keys), _KEYS_PER_CALL):
            answers = await self._ask_each("delivery statuses", keys[start : start + _KEYS_PER_CALL])
            for statuses, answer in zip(found, answers, strict=True):
                statuses.update(msgspec.json.decode(answer, type=dict[str, DeliveryStatus]))
        return found

    async def health(self) -> list[DeliveryHealth]:
        answers = await self._shards.call_each(
            filter(self._shards.is_served, self._others), "delivery health"
        )
        return [msgspec.json.decode(answer, type=DeliveryHealth) for answer in answers]

    async def retry(self, key: str) -> None:
        await self._ask_each("retry delivery", key)

    async def dead_letter_times(self, key: str, count: int) -> list[list[int]]:
        return await self._ask_each("dead notification times", key, count)

    async def dead_letters(self, key: str, spans: list[tuple[int, int]]) -> list[list[Document]]:
        calls = (
            self._shards.call(shard, "dead notifications", key, *span, repeatable=True)
            for shard, span in zip(self._others, spans, strict=True)
        )
        return [msgspec.json.decode(answer) for answer in await asyncio.gather(*calls)]

    async def take_dead_letters(self, key: str, send_again: bool) -> int:
        return sum(await self._ask_each("take dead notifications", key, send_again))

    async def redact(self, tenant: str, ids: Collection[str] | None) -> int:
        return sum(await self._ask_each("redact notifications", tenant, None if ids is None else list(ids)))

    async def _ask_each(self, name: str, *arguments: object) -> list[Any]:
        return await self._shards.call_each(self._others, name, *arguments, repeatable=True)
