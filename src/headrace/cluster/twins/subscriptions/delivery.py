"""One shard's delivery of one subscription.

It sends its own notifications, but for two kinds that only one sender can get right, which it relays to the
coordinator: those of a subscription that limits their pace, and the parts of a batch request.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from headrace.cluster.traces import NotificationSteps
from headrace.cluster.transport.rpc import RETRY_GAP_S
from headrace.cluster.twins.client import Shards
from headrace.core.errors import Unavailable
from headrace.twins.sharding import HOME
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.outbox import BATCH_PART, Notification
from headrace.twins.subscriptions.subscription import Subscription
from headrace.wires.http.errors import HttpError

_RELAY_NOW_WITHIN_S: Final = 2
_ROWS_LOOKED_AHEAD: Final = 4


def is_paced(subscription: Subscription) -> bool:
    return subscription.throttling_ms > 0 or subscription.endpoint.cooldown_ms > 0


@dataclass
class RelayOrigin:
    shard: int
    epoch: int
    shards: Shards
    steps: NotificationSteps


class ShardDelivery(SubscriptionDelivery):
    def __init__(self, origin: RelayOrigin, *arguments: Any) -> None:
        self._origin = origin
        # Whether the coordinator may still hold earlier changes of this shard's entities, which go first.
        self._is_behind_coordinator = True
        self._awaited_position: int | None = None
        self._relayed = asyncio.Event()
        super().__init__(*arguments)

    def is_about_to_relay(self) -> bool:
        if not self._has_work() or self._wait_ms() > 0:
            return False
        rows = self.outbox.upcoming(_ROWS_LOOKED_AHEAD)
        return is_paced(self.subscription) or any(row.reason == BATCH_PART for row in rows)

    async def relay_now(self) -> None:
        """All that waits, since the coordinator is about to send a throttled notification."""
        last = self._delivery_context.log.last_position
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELAY_NOW_WITHIN_S):
                while self._has_work() and self.outbox.upcoming(1)[0].position <= last:
                    self._attempted_at = None
                    self.follow(self.subscription)
                    self._relayed.clear()
                    await self._relayed.wait()

    def _wait_ms(self) -> int:
        if self._attempted_at is None or not is_paced(self.subscription):
            return super()._wait_ms()
        return self._attempted_at + self.subscription.throttling_ms - self._clock.monotonic_ms()

    async def _attempt(self, notification: Notification) -> None:
        """After any wait it returns, so that the notification is read again: it may have been erased."""
        try:
            if notification.reason == BATCH_PART or is_paced(self.subscription):
                await self._relay(notification)
            elif self._is_behind_coordinator:
                await self._wait_for_coordinator()
            else:
                await super()._attempt(notification)
        except (Unavailable, HttpError):
            await asyncio.sleep(RETRY_GAP_S)

    async def _relay(self, notification: Notification) -> None:
        origin, subscription = self._origin, self.subscription
        self._is_behind_coordinator, self._awaited_position = True, None
        traced = origin.steps.hand_over(subscription, notification)
        part = (origin.shard, origin.epoch, notification.id, notification.data, traced)
        if await origin.shards.call(HOME, "relay", *self._name(), part):
            self._attempted_at, self._failures = self._clock.monotonic_ms(), 0
            self._answers += 1
            self.stats.failure = self.stats.failing_id = None
            self.outbox.done(was_accepted=True)
            self._store()
            self._relayed.set()

    async def _wait_for_coordinator(self) -> None:
        shards, position = self._origin.shards, self._awaited_position
        self._awaited_position = await shards.call(HOME, "sent through", *self._name(), position)
        self._is_behind_coordinator = self._awaited_position is not None
        self._answers += 1  # if nothing moves, it is the coordinator's delivery that has stalled

    def _name(self) -> tuple[str, str, str]:
        return self.subscription.namespace, self.subscription.id, self.subscription.key
