"""Subscriptions to entities: each change is matched as it is written, and joins the same commit."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, Final

from headrace.twins import geojson
from headrace.twins.calls import Call
from headrace.twins.changes import Change
from headrace.twins.documents import Document
from headrace.twins.entities import Entities
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.errors import TooComplexQuery, TooManyResults
from headrace.twins.jsonld.context import Context
from headrace.twins.jsonld.resolver import Contexts
from headrace.twins.model import LOCATION, Entity
from headrace.twins.older_versions import LATEST, conformed
from headrace.twins.rendering import View, render_entity
from headrace.twins.subscriptions.catalog import Catalog
from headrace.twins.subscriptions.delivery import Courier, Delivery
from headrace.twins.subscriptions.endpoint import GEO_JSON
from headrace.twins.subscriptions.index import SubscriptionIndex
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.subscription import DEFAULT_TRIGGERS, Subscription
from headrace.twins.subscriptions.triggers import changed_names, entity_to_notify
from headrace.twins.tenants import tenant_of

_log = logging.getLogger(__name__)

PERIODIC_ENTITIES_MAX: Final = 100_000
_PERIODIC_PAGE: Final = 1000

RunQuery = Callable[[Call, EntityQuery], Awaitable[Page]]


class Subscriptions(Catalog):
    def __init__(
        self, courier: Courier, notifier: Notifier, contexts: Contexts, entities: Entities, query: RunQuery
    ) -> None:
        super().__init__("subscription", courier, notifier, contexts, entities)
        self._query = query
        self._indexes: dict[str, SubscriptionIndex] = {}
        for delivery in self:
            self._reindex(None, delivery.subscription)
        self.listeners.append(self._reindex)
        entities.listeners.append(self._match)

    def could_match(self, namespace: str, entity_id: str, types: Iterable[str]) -> bool:
        index = self._indexes.get(namespace)
        return index is not None and index.could_match(entity_id, types)

    def describe(self, delivery: Delivery, context: Context, sys_attrs: bool = False) -> Document:
        subscription = delivery.subscription
        document = super().describe(delivery, context, sys_attrs)
        document.setdefault("notificationTrigger", list(DEFAULT_TRIGGERS))
        if "jsonldContext" not in document:  # 5.8.1.4
            tenant = tenant_of(subscription.namespace)
            document["jsonldContext"] = self._contexts.url_for(tenant, subscription.context_source)
        return document

    def notify(self, delivery: Delivery, entity: Entity) -> None:
        """Only what may be shown is stored, and the location, which GeoJSON needs."""
        if not self._may_see(delivery.subscription.as_owner(), entity):
            return
        projection = delivery.subscription.projection
        if not projection.keeps_all:
            kept = {k: v for k, v in entity["attrs"].items() if k == LOCATION or projection.keeps(k)}
            entity = {**entity, "attrs": kept}
        delivery.add(entity)

    def passes(self, subscription: Subscription, entity: Entity) -> bool:
        try:
            return subscription.filters(entity)
        except TooComplexQuery as error:
            _log_left_out(subscription, entity, error)
            return False

    def _reindex(self, before: Subscription | None, after: Subscription | None) -> None:
        if before is not None and _follows_changes(before):
            self._indexes[before.namespace].remove(before)
            if not self._indexes[before.namespace]:
                del self._indexes[before.namespace]
        if after is not None and _follows_changes(after):
            self._indexes.setdefault(after.namespace, SubscriptionIndex()).add(after)

    def _match(self, change: Change) -> None:
        index = self._indexes.get(change.namespace)
        if index is None or not index.could_match(change.entity["id"], change.entity["type"]):
            return
        differing = [instance for instance in change.instances if instance.differs]
        names, now_ms = changed_names(change, differing), self._clock.now_ms()
        for subscription in index.candidates(change.entity["id"], change.entity["type"], names):
            try:
                entity = entity_to_notify(subscription, change, differing)
            except TooComplexQuery as error:
                _log_left_out(subscription, change.entity, error)
                continue
            except Exception:  # one subscription's conditions must not fail everybody's writes
                _log.exception("subscription %s: cannot be tried on %s", subscription.id, change.entity["id"])
                continue
            if entity is not None and subscription.is_live(now_ms):
                self.notify(self._deliveries[change.namespace][subscription.id], entity)

    async def _tick(self, delivery: Delivery) -> None:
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
        return owner.may("read", item["type"])

    def _render(self, subscription: Subscription, items: list[Any], context: Context) -> Any:
        view = View(context, subscription.format, subscription.sys_attrs, subscription.lang)
        shown = subscription.join.apply(items, subscription.projection, subscription.linked)
        if subscription.minor_version < LATEST:
            shown = [conformed(entity, subscription.minor_version, context) for entity in shown]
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


def _log_left_out(subscription: Subscription, entity: Entity, error: TooComplexQuery) -> None:
    _log.warning("subscription %s: %s is not notified: %s", subscription.id, entity["id"], error.detail)


def _follows_changes(subscription: Subscription) -> bool:
    return subscription.is_active and subscription.interval_ms is None
