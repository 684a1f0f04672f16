"""Filters a queued notification by its owner's current rights, renders it, and sends it."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from headrace.twins.calls import Call
from headrace.twins.documents import Document
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.times import format_instant
from headrace.twins.subscriptions.delivery import SubscriptionDelivery, Withheld
from headrace.twins.subscriptions.links import LinkReader
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.outbox import Notification
from headrace.twins.subscriptions.subscription import Subscription


class NotificationSender:
    def __init__(
        self,
        notifier: Notifier,
        links: LinkReader,
        may_see: Callable[[Call, Any], bool],
        render: Callable[[Subscription, list[Any], Context], Any],
    ) -> None:
        self._notifier = notifier
        self._links = links
        self._may_see = may_see
        self._render = render

    async def send(self, subscription: Subscription, notification: Notification) -> None:
        items = self._visible(subscription, notification)
        if not items:
            raise Withheld("the subscription's owner may no longer read this")
        await self._notifier.send(subscription, notification, partial(self._rendered, subscription, items))

    async def dead_letters(self, delivery: SubscriptionDelivery, start: int, count: int) -> list[Document]:
        """Oldest first, with what the owner may still read of each."""
        subscription, outbox, letters = delivery.subscription, delivery.outbox, []
        for row in await outbox.log.read(islice(outbox.dead_letters, start, start + count)):
            items = self._visible(subscription, Notification(row.id, row.at_ms, row.reason, row.data))
            data = await self._rendered(subscription, items, CORE)
            letters.append({"at": format_instant(row.at_ms * 1000), "reason": row.refusal, "data": data})
        return letters

    def _visible(self, subscription: Subscription, notification: Notification) -> list[Any]:
        owner = subscription.as_owner()
        return [item for item in notification.items() if self._may_see(owner, item)]

    async def _rendered(self, subscription: Subscription, items: list[Any], context: Context) -> Any:
        return await self._links.complete(partial(self._render, subscription, items, context))
