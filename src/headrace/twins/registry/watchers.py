"""Subscriptions to registrations (5.11)."""

from typing import Any

from headrace.twins.calls import Call
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.registry import spelling
from headrace.twins.registry.demand import Demand
from headrace.twins.registry.registration import Offer, Registration
from headrace.twins.registry.registry import Registry, types_in
from headrace.twins.subscriptions.catalog import Catalog
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.subscription import Subscription
from headrace.twins.write.entities import Entities


class RegistrySubscriptions(Catalog):
    def __init__(
        self,
        delivery_context: DeliveryContext,
        notifier: Notifier,
        contexts: Contexts,
        entities: Entities,
        registry: Registry,
    ) -> None:
        super().__init__("registry subscription", delivery_context, notifier, contexts, entities)
        self._registry = registry
        self.listeners.append(self._send_initial)
        registry.listeners.append(self._registration_changed)

    def _send_initial(self, _before: Subscription | None, after: Subscription | None) -> None:
        """5.11.2.4 and 5.11.3.4: a new or changed subscription hears of all that matches."""
        if after is not None and after.is_live(self._clock.now_ms()):
            self._notify_all(self._deliveries[after.namespace][after.id])

    async def _tick(self, delivery: SubscriptionDelivery) -> None:
        self._notify_all(delivery)

    def _notify_all(self, delivery: SubscriptionDelivery) -> None:
        demand = _demand(delivery.subscription)
        for registration in self._registry.in_namespace(delivery.subscription.namespace):
            _notify(delivery, demand.offers(registration), "newlyMatching")

    def _registration_changed(self, before: Registration | None, after: Registration | None) -> None:
        changed = after or before
        for delivery in self.in_namespace(changed.namespace) if changed else ():
            subscription = delivery.subscription
            if subscription.interval_ms is None and subscription.is_live(self._clock.now_ms()):
                demand = _demand(subscription)
                old, new = (demand.offers(state) if state else [] for state in (before, after))
                reason = "noLongerMatching" if not new else "updated" if old else "newlyMatching"
                _notify(delivery, new or old, reason)

    def _may_see(self, owner: Call, item: Any) -> bool:
        return owner.may("configure", types_in(item))

    def _render(self, subscription: Subscription, items: list[Any], context: Context) -> Any:
        return [spelling.compacted(document, context) for document in items]


def _demand(subscription: Subscription) -> Demand:
    watched, projection = subscription.watched, subscription.projection
    attrs = watched.union(projection.attrs or ()) if watched else frozenset()
    conditions, time_range = subscription.conditions, subscription.time_range
    return Demand(
        subscription.selectors,
        attrs,
        conditions,
        projection.dataset_ids,
        time_range,
        stated_only=True,
        subscription_id=subscription.id,
    )


def _notify(delivery: SubscriptionDelivery, offers: list[Offer], reason: str) -> None:
    """5.11.7: only the parts of `information` that match are sent."""
    document = offers[0].registration.record.document if offers else None
    if document is not None and delivery.subscription.as_owner().may("configure", types_in(document)):
        parts = sorted({offer.part for offer in offers})
        delivery.add(document | {"information": [document["information"][at] for at in parts]}, reason)
