"""The coordinator takes in the notifications that shards relay, each once, and then delivers them.

The parts that one batch request left in several shards are gathered into one notification.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import msgspec

from headrace.api.management.trace_hooks import Awaited
from headrace.cluster.traces import NotificationSteps
from headrace.cluster.twins.client import Shards, unit_of
from headrace.core.errors import Unavailable
from headrace.twins.calls import Write
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.service import Subscriptions
from headrace.twins.subscriptions.subscription import Subscription
from headrace.wires.http.errors import HttpError

_MARKS_KIND: Final = "relayed notifications"
_GATHER_WITHIN_S: Final = 1
_WAIT_FOR_SENDING_S: Final = 5
_LOOK_GAP_S_MIN: Final = 0.005
_LOOK_GAP_S_MAX: Final = 0.2


class _Part(NamedTuple):
    shard: int
    epoch: int
    id: str
    data: bytes
    traced: list[Awaited]


class _Item(msgspec.Struct):
    id: str


@dataclass
class _Gathering:
    erasures: int  # of the log, when it began
    parts: list[_Part] = field(default_factory=list)
    grew: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[bool] = field(init=False)


class BatchRequests:
    def __init__(self) -> None:
        self.under_way: set[asyncio.Event] = set()  # each is set at its end
        self.latest_ids: list[str] = []
        self._ended_s = -float(_GATHER_WITHIN_S)

    @property
    def are_recent(self) -> bool:
        return bool(self.under_way) or time.monotonic() - self._ended_s < _GATHER_WITHIN_S

    @contextmanager
    def running(self, writes: list[Write]) -> Iterator[None]:
        self.under_way.add(ended := asyncio.Event())
        try:
            yield
        finally:
            self.under_way.remove(ended)
            self.latest_ids, self._ended_s = [write.entity_id for write in writes], time.monotonic()
            ended.set()


class Relay:
    def __init__(
        self, subscriptions: Subscriptions, shards: Shards, batches: BatchRequests, steps: NotificationSteps
    ) -> None:
        self._subscriptions = subscriptions
        self._context = subscriptions.delivery_context
        self._shards = shards
        self._batches = batches
        self._steps = steps
        # By subscription and shard, the id of the last part. A shard has one under way at a time.
        self._marks = {key: marks for _, key, marks in self._context.documents.all(_MARKS_KIND)}
        self._epochs: dict[int, int] = {}
        self._gatherings: dict[str, _Gathering] = {}
        subscriptions.listeners.append(self._subscription_changed)
        self._context.before_throttled = self._collect

    async def take(self, namespace: str, subscription_id: str, key: str, fields: list[Any]) -> bool:
        """False if the shard must read it again, and repeat the call."""
        part, is_taken = _Part(*fields), True
        if part.epoch < self._epochs.get(part.shard, 0):
            raise Unavailable(f"{unit_of(part.shard)} has another owner now")
        self._epochs[part.shard] = part.epoch
        if (delivery := self._find(namespace, subscription_id, key)) is not None:
            gathering = self._gatherings.get(key)
            if gathering is None and self._batches.are_recent:
                gathering = self._gatherings[key] = _Gathering(self._context.log.erasures)
                gathering.task = asyncio.create_task(self._gather(delivery, gathering))
            if gathering is None:
                self._store(delivery, [part])
            else:
                gathering.parts.append(part)
                gathering.grew.set()
                is_taken = await asyncio.shield(gathering.task)
        return is_taken

    async def sent_through(
        self, namespace: str, subscription_id: str, key: str, position: int | None
    ) -> int | None:
        """None once all that waits now, or up to `position`, is sent. Else the position to ask about."""
        last = self._context.log.last_position if position is None else position
        ends_s, gap_s = time.monotonic() + _WAIT_FOR_SENDING_S, _LOOK_GAP_S_MIN
        while (delivery := self._find(namespace, subscription_id, key)) is not None and any(
            row.position <= last for row in delivery.outbox.upcoming(1)
        ):
            if time.monotonic() > ends_s:
                return last
            await asyncio.sleep(gap_s)
            gap_s = min(2 * gap_s, _LOOK_GAP_S_MAX)
        return None

    async def _collect(self, subscription: Subscription) -> None:
        """From the shards that have ever relayed. One that is away has its turn in a later notification."""
        shards = filter(self._shards.is_served, map(int, self._marks.get(subscription.key, ())))
        with suppress(Unavailable, HttpError):
            await self._shards.call_each(shards, "relay now", subscription.key)

    def _find(self, namespace: str, subscription_id: str, key: str) -> SubscriptionDelivery | None:
        delivery = self._subscriptions.find(namespace, subscription_id)
        return delivery if delivery is not None and delivery.subscription.key == key else None

    async def _gather(self, delivery: SubscriptionDelivery, gathering: _Gathering) -> bool:
        key = delivery.subscription.key
        try:
            with suppress(TimeoutError, Unavailable, HttpError):
                async with asyncio.timeout(_GATHER_WITHIN_S):
                    for ended in list(self._batches.under_way):
                        await ended.wait()
                    others = self._shards.numbers[1:]
                    answers = await self._shards.call_each(others, "is about to relay", key)
                    expected = {shard for shard, yes in zip(others, answers, strict=True) if yes}
                    while expected - {part.shard for part in gathering.parts}:
                        gathering.grew.clear()
                        await gathering.grew.wait()
        finally:
            del self._gatherings[key]
        if gathering.erasures != self._context.log.erasures:
            return False
        if delivery in self._context.deliveries:
            self._store(delivery, gathering.parts)
        return True

    def _store(self, delivery: SubscriptionDelivery, parts: list[_Part]) -> None:
        key, new = delivery.subscription.key, []
        marks = self._marks.setdefault(key, {})
        for part in parts:
            if marks.get(str(part.shard)) != part.id:
                marks[str(part.shard)] = part.id
                new.append(part.data)
                self._steps.take_over(delivery.subscription, part.traced)
        if new:
            self._context.documents.put(_MARKS_KIND, "", key, marks)
            data = new[0] if len(new) == 1 else _in_order(b",".join(new), self._batches.latest_ids)
            self._context.add_encoded(data, {delivery: None})

    def _subscription_changed(self, before: Subscription | None, after: Subscription | None) -> None:
        if before is not None and after is None and self._marks.pop(before.key, None) is not None:
            self._context.documents.delete(_MARKS_KIND, "", before.key)


def _in_order(data: bytes, ids: list[str]) -> bytes:
    """Sorts into the request's order. The changes of one entity keep their own order."""
    places = {entity_id: place for place, entity_id in reversed(list(enumerate(ids)))}
    items = msgspec.json.decode(b"[%s]" % data, type=list[msgspec.Raw])
    items.sort(key=lambda item: places.get(msgspec.json.decode(item, type=_Item).id, -1))
    return b",".join(items)
