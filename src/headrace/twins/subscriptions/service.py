"""Subscriptions to entities: each change is matched as it is written, and joins the same commit."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import groupby
from typing import Any, Final

from headrace.twins.calls import Call
from headrace.twins.documents import Document
from headrace.twins.model import geojson
from headrace.twins.model.entity import LOCATION, Entity
from headrace.twins.model.errors import TooComplexQuery, TooManyResults
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.model.ngsi_v2 import render_v2
from headrace.twins.model.older_versions import LATEST, conformed
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.subscriptions.catalog import Catalog
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.endpoint import GEO_JSON
from headrace.twins.subscriptions.matching import Matcher, log_left_out
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.subscription import DEFAULT_TRIGGERS, Subscription
from headrace.twins.subscriptions.triggers import LAST_SCOPE
from headrace.twins.tenants import tenant_of
from headrace.twins.write.entities import Entities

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
    ) -> None:
        super().__init__("subscription", delivery_context, notifier, contexts, entities)
        self._query = query
        matcher = Matcher(delivery_context.gate, entities.links, self._notify_all)
        for delivery in self:
            matcher.subscription_changed(None, delivery.subscription)
        self.listeners.append(matcher.subscription_changed)
        entities.listeners.append(matcher.entity_changed)

    def describe(self, delivery: SubscriptionDelivery, context: Context, sys_attrs: bool = False) -> Document:
        subscription = delivery.subscription
        document = super().describe(delivery, context, sys_attrs)
        document.setdefault("notificationTrigger", list(DEFAULT_TRIGGERS))
        if "jsonldContext" not in document:  # 5.8.1.4
            tenant = tenant_of(subscription.namespace)
            document["jsonldContext"] = self._contexts.url_for(tenant, subscription.context_source)
        return document

    def notify(self, delivery: SubscriptionDelivery, entity: Entity) -> None:
        self._store_for([delivery], [entity])

    async def passes(self, subscription: Subscription, entity: Entity) -> bool:
        try:
            return await self._entities.links.complete(lambda: subscription.filters(entity))
        except TooComplexQuery as error:
            log_left_out(subscription, entity["id"], error)
            return False

    def _notify_all(self, subscriptions: list[Subscription], entities: list[Entity]) -> None:
        now_ms = self._clock.now_ms()
        found = (self.find(each.namespace, each.id) for each in subscriptions if each.is_live(now_ms))
        self._store_for([delivery for delivery in found if delivery is not None], entities)

    def _store_for(self, deliveries: list[SubscriptionDelivery], entities: list[Entity]) -> None:
        """Each once for all: what any of them shows, and the location, which GeoJSON needs."""
        owners = [(each, each.subscription.as_owner()) for each in deliveries]

        def audience_of(entity: Entity) -> list[SubscriptionDelivery]:
            return [each for each, owner in owners if self._may_see(owner, entity)]

        for allowed, group in groupby(entities, audience_of):
            alike = list(group) if allowed else []
            hidden = _hidden([each.subscription.projection for each in allowed], alike)
            for entity in alike:
                if hidden:
                    kept = {name: each for name, each in entity["attrs"].items() if name not in hidden}
                    entity = entity | {"attrs": kept}
                self.delivery_context.add(entity, allowed)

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
        return owner.may_use("read", item | {"scope": item[LAST_SCOPE]} if LAST_SCOPE in item else item)

    def _render(self, subscription: Subscription, items: list[Any], context: Context) -> Any:
        view = Rendering(
            context,
            "normalized" if subscription.v2 else subscription.format,
            subscription.sys_attrs,
            subscription.lang,
        )
        shown = subscription.join.apply(items, subscription.projection, subscription.linked)
        if subscription.minor_version < LATEST:
            shown = [conformed(entity, subscription.minor_version, context) for entity in shown]
        if subscription.v2 is not None:
            return [render_v2(entity, view, subscription.v2) for entity in shown]
        rendered = [render_entity(entity, view) for entity in shown]
        if subscription.endpoint.accept != GEO_JSON:
            return rendered
        wholes = items + shown[len(items) :]  # a projection may have taken the id or the location away
        return geojson.feature_collection(
            [
                geojson.feature(whole.get("id", ""), document, geojson.geometry_of(whole))
                for whole, document in zip(wholes, rendered, strict=True)
            ]
        )


def _hidden(projections: list[Projection], entities: list[Entity]) -> set[str]:
    """The attributes of these entities that none of the projections needs."""
    if any(each.keeps_all for each in projections):
        return set()
    names = {name for entity in entities for name in entity["attrs"]} - {LOCATION}
    return {name for name in names if not any(each.keeps(name) for each in projections)}
