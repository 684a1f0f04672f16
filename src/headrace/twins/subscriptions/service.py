"""Subscriptions to entities: each change is matched as it is written, and joins the same commit."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from typing import Any, Final

from headrace.twins.calls import Call
from headrace.twins.documents import Document
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import TooComplexQuery, TooManyResults
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.subscriptions import contents, redaction
from headrace.twins.subscriptions.catalog import Catalog
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.matching import Matcher
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.other_shards import OtherShards
from headrace.twins.subscriptions.status import DeliveryHealth
from headrace.twins.subscriptions.subscription import DEFAULT_TRIGGERS, Subscription
from headrace.twins.tenants import tenant_of
from headrace.twins.write.entities import Entities

DOCUMENT_KIND: Final = "subscription"
PERIODIC_ENTITIES_MAX: Final = 100_000
_PERIODIC_PAGE: Final = 1000

RunQuery = Callable[[Call, EntityQuery], Awaitable[EntityPage]]


class Subscriptions(Catalog):
    has_v2_formats = True

    def __init__(
        self,
        delivery_context: DeliveryContext,
        notifier: Notifier,
        contexts: Contexts,
        entities: Entities,
        query: RunQuery,
        shards: OtherShards | None = None,
    ) -> None:
        super().__init__(DOCUMENT_KIND, delivery_context, notifier, contexts, entities, shards)
        self._query = query
        matcher = Matcher(delivery_context.gate, self._links, self._notify_all, self._dead_letter, {})
        for delivery in self:
            matcher.subscription_changed(None, delivery.subscription)
        self.listeners.append(matcher.subscription_changed)
        entities.listeners.append(matcher.entity_changed)

    def _document(self, subscription: Subscription, context: Context) -> Document:
        document = super()._document(subscription, context)
        document.setdefault("notificationTrigger", list(DEFAULT_TRIGGERS))
        if "jsonldContext" not in document:  # 5.8.1.4
            tenant = tenant_of(subscription.namespace)
            document["jsonldContext"] = self._contexts.url_for(tenant, subscription.context_source)
        return document

    def notify(self, delivery: SubscriptionDelivery, entity: Entity) -> None:
        contents.store_for(self.delivery_context, [delivery], [entity])

    async def passes(self, subscription: Subscription, entity: Entity) -> bool:
        try:
            return await self._links.complete(lambda: subscription.filters(entity))
        except TooComplexQuery as error:
            self._dead_letter(subscription, entity, error.detail)
            return False

    async def redact(self, tenant: str, ids: Collection[str] | None) -> int:
        """Take those entities, or else all, out of every shard's notifications. Returns the items."""
        count = await self.shards.redact(tenant, ids)  # first, since they may be passing some on to this one
        return count + await redaction.redact(self.delivery_context, tenant, ids)

    async def health(self, stalled: Iterable[str]) -> tuple[DeliveryHealth, list[Subscription]]:
        """The health of all shards together, and the active subscriptions that are failing."""
        parts = [self.delivery_context.health(stalled), *await self.shards.health()]
        keys, now_ms = {key for part in parts for key in part.failing}, self._clock.now_ms()
        suspects = [
            each for each in self if each.subscription.key in keys and each.subscription.is_live(now_ms)
        ]
        failing = [
            each.subscription
            for each, status in zip(suspects, await self.statuses(suspects), strict=True)
            if status.stats.failure is not None
        ]
        totals: Counter[str] = Counter()
        for part in parts:
            totals.update(part.totals)
        whole = DeliveryHealth(
            totals,
            sum(part.backlog for part in parts),
            sum(part.dead_letters for part in parts),
            [each.key for each in failing],
            list({name for part in parts for name in part.stalled}),
        )
        return whole, failing

    def _notify_all(self, subscriptions: list[Subscription], entities: list[Entity]) -> None:
        now_ms = self._clock.now_ms()
        found = (self.find(each.namespace, each.id) for each in subscriptions if each.is_live(now_ms))
        contents.store_for(
            self.delivery_context, [delivery for delivery in found if delivery is not None], entities
        )

    def _dead_letter(self, subscription: Subscription, entity: Entity, fault: str) -> None:
        delivery = self.find(subscription.namespace, subscription.id)
        if delivery is not None and subscription.is_live(self._clock.now_ms()):
            contents.set_aside(delivery, entity, fault)

    async def _tick(self, delivery: SubscriptionDelivery) -> None:
        subscription = delivery.subscription
        call = subscription.as_owner()
        query = replace(subscription.conditions, selectors=subscription.selectors, limit=_PERIODIC_PAGE)
        for offset in range(0, PERIODIC_ENTITIES_MAX, _PERIODIC_PAGE):
            page = await self._query(call, replace(query, offset=offset))
            for entity in page.entities:
                self.notify(delivery, entity)
            if not page.more:
                return
        raise TooManyResults(f"only the first {PERIODIC_ENTITIES_MAX} entities were sent")

    def _may_see(self, owner: Call, item: Any) -> bool:
        return contents.may_see(owner, item)

    def _render(self, subscription: Subscription, items: list[Any], context: Context) -> Any:
        return contents.render(subscription, items, context)
