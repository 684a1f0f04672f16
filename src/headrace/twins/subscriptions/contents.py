"""The contents of a notification of entities: what is queued, and how it is rendered for sending."""

from itertools import groupby
from typing import Any

from headrace.twins.calls import Call
from headrace.twins.model import geojson
from headrace.twins.model.entity import LOCATION, Entity
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.ngsi_v2 import render_v2
from headrace.twins.model.older_versions import LATEST, conformed
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.endpoint import GEO_JSON
from headrace.twins.subscriptions.subscription import Subscription
from headrace.twins.subscriptions.triggers import LAST_SCOPE


def store_for(
    delivery_context: DeliveryContext,
    deliveries: list[SubscriptionDelivery],
    entities: list[Entity],
    reason: str = "",
) -> None:
    """Queues each entity once for all `deliveries`, with the attributes that any of them needs."""
    owners = [(each, each.subscription.as_owner()) for each in deliveries]

    def audience_of(entity: Entity) -> list[SubscriptionDelivery]:
        return [each for each, owner in owners if may_see(owner, entity)]

    for allowed, group in groupby(entities, audience_of):
        batch = list(group) if allowed else []
        hidden = _hidden([each.subscription.projection for each in allowed], batch)
        for entity in batch:
            if hidden:
                kept = {name: each for name, each in entity["attrs"].items() if name not in hidden}
                entity = entity | {"attrs": kept}
            delivery_context.add(entity, allowed, reason)


def set_aside(delivery: SubscriptionDelivery, entity: Entity, fault: str) -> None:
    """Dead-letters a change on which the subscription's conditions could not be evaluated."""
    if may_see(delivery.subscription.as_owner(), entity):
        delivery.add_dead_letter(entity, f"its conditions could not be tried on {entity['id']}: {fault}")


def may_see(owner: Call, item: Any) -> bool:
    return owner.may_use("read", item | {"scope": item[LAST_SCOPE]} if LAST_SCOPE in item else item)


def render(subscription: Subscription, items: list[Any], context: Context) -> Any:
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
