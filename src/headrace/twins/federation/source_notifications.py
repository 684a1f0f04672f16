"""Passes on what the copies of a subscription notify, as this broker's own notifications (5.8.6)."""

from contextlib import suppress
from typing import Any

from headrace.core.clock import Clock
from headrace.twins.calls import Operations
from headrace.twins.federation.echoes import DuplicateDetector
from headrace.twins.federation.errors import Gone
from headrace.twins.federation.merging import received
from headrace.twins.federation.subscriptions import Copy, ForwardedSubscriptions
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import BadRequestData, Forbidden, ResourceNotFound
from headrace.twins.model.jsonld.core_terms import CORE_URL
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.model.projection import EVERYTHING
from headrace.twins.subscriptions.service import Subscriptions
from headrace.twins.subscriptions.subscription import Subscription


class SourceNotifications:
    def __init__(
        self,
        subscriptions: Subscriptions,
        forwarded: ForwardedSubscriptions,
        operations: Operations,
        contexts: Contexts,
        clock: Clock,
    ) -> None:
        self._subscriptions = subscriptions
        self._forwarded = forwarded
        self._operations = operations
        self._contexts = contexts
        self._clock = clock
        self._duplicates = DuplicateDetector()

    async def receive(self, notification: Any, link: str | None) -> None:
        if not isinstance(notification, dict) or not isinstance(notification.get("data"), list):
            raise BadRequestData("data: expected a notification with an array of entities")
        copy = self._forwarded.find(str(notification.get("subscriptionId")))
        delivery = None if copy is None else self._subscriptions.find(copy.namespace, copy.subscription_id)
        if copy is None or delivery is None:
            raise Gone("subscriptionId: this broker forwarded no such subscription, or has withdrawn it")
        context = await self._contexts.resolve(
            copy.namespace, notification.get("@context") or link or CORE_URL
        )
        subscription = delivery.subscription
        entities = [received(item, context, is_notified=True) for item in notification["data"]]
        changes = await self._changes(subscription, copy, entities)
        if subscription.is_live(self._clock.now_ms()) and self._forwarded.take(copy, notification.get("id")):
            for part, entity in changes:
                if not self._duplicates.is_duplicate(copy.namespace, subscription.id, copy.route, part):
                    self._subscriptions.notify(delivery, entity)

    async def _changes(
        self, subscription: Subscription, copy: Copy, entities: list[Entity]
    ) -> list[tuple[Entity, Entity]]:
        """For each that the subscription wants: the source's registered part, and the entity to notify."""
        source = self._forwarded.sources(subscription, [entity["id"] for entity in entities]).get(copy.route)
        if source is None:
            return []
        parts = filter(None, map(source.restricted, filter(subscription.selects, entities)))
        if not self._forwarded.is_split(subscription):
            return [(part, part) for part in parts]
        wholes = [(part, await self._made_whole(subscription, part)) for part in parts]
        passes = self._subscriptions.passes
        return [
            (part, whole)
            for part, whole in wholes
            if "deletedAt" in whole or await passes(subscription, whole)
        ]

    async def _made_whole(self, subscription: Subscription, part: Entity) -> Entity:
        if "deletedAt" not in part:
            with suppress(ResourceNotFound, Forbidden):
                whole = await self._operations.retrieve(subscription.as_owner(), part["id"], None, EVERYTHING)
                return {**part, **whole, "attrs": whole["attrs"] | part["attrs"]}
        return part
