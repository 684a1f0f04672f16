"""A shard's side: it matches its entities' changes, and stores what is to be sent in the same commit."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from msgspec.json import encode

from headrace.access.service import Access
from headrace.cluster.member import Member
from headrace.cluster.traces import NotificationSteps, StepReports
from headrace.cluster.transport.rpc import Handler
from headrace.cluster.twins.client import Shards
from headrace.cluster.twins.subscriptions.contexts import CopiedContexts
from headrace.cluster.twins.subscriptions.definitions import EDITION_KIND, DefinitionCopies
from headrace.cluster.twins.subscriptions.delivery import RelayOrigin, ShardDelivery, is_paced
from headrace.cluster.twins.subscriptions.links import ShardLinks
from headrace.core.stalls import Stalls
from headrace.storage.postgres.twin_documents import PostgresDocuments
from headrace.twins.model.entity import Entity
from headrace.twins.subscriptions import contents, redaction
from headrace.twins.subscriptions.config import NotificationsConfig
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.matching import Matcher
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.outbox import BATCH_PART, Notification
from headrace.twins.subscriptions.sender import NotificationSender
from headrace.twins.subscriptions.subscription import StoredSubscription, Subscription
from headrace.twins.write.entities import Entities
from headrace.wires.http_client import OutboundHttp
from headrace.wires.mqtt_publisher import OutboundMqtt


class SharedSubscriptions:
    """What the shards of one process have in common."""

    def __init__(
        self,
        member: Member,
        shards: Shards,
        config: NotificationsConfig,
        access: Access,
        reports: StepReports,
    ) -> None:
        self.config = config
        self.access = access
        self.reports = reports
        self.shards = shards
        self.links = ShardLinks(member)
        self.definitions = DefinitionCopies(self._compiled)
        self._http, self._mqtt = OutboundHttp(access.outbound_refusal), OutboundMqtt(access.outbound_refusal)
        self._spawn, self._is_http_prepared = member.spawn, False
        notifier = Notifier(config, CopiedContexts(shards), self._http, self._mqtt)
        self.sender = NotificationSender(notifier, self.links, contents.may_see, contents.render)

    async def close(self) -> None:
        await self._mqtt.close()
        await self._http.close()

    def _compiled(self, namespace: str, record: StoredSubscription) -> Subscription:
        compiled = Subscription(namespace, record, partial(self.links.get, namespace), self.access.principal)
        if not (self._is_http_prepared or compiled.endpoint.is_mqtt):
            self._is_http_prepared = True
            self._spawn(self._http.prepare())
        return compiled


class ShardSubscriptions:
    def __init__(
        self,
        shared: SharedSubscriptions,
        number: int,
        epoch: int,
        entities: Entities,
        context: DeliveryContext,
        definitions: PostgresDocuments,
        stalls: Stalls,
    ) -> None:
        """`definitions` are the coordinator's documents, with which `shared` has just caught up."""
        self.steps = NotificationSteps(context, shared.reports)
        self.matcher = Matcher(
            context.gate, shared.links, self._notify, self._set_aside, shared.definitions.indexes
        )
        self.handlers: dict[str, Handler] = {
            "follow subscriptions": self._follow,
            "is about to relay": self._is_about_to_relay,
            "relay now": self._relay_now,
            "delivery statuses": self._statuses,
            "delivery health": self._health,
            "retry delivery": self._retry,
            "dead notification times": self._dead_letter_times,
            "dead notifications": self._dead_letters,
            "take dead notifications": self._take_dead_letters,
        }
        self._shared = shared
        self._number = number
        self._context = context
        self._definitions = definitions
        self._stalls = stalls
        self._new_delivery = partial(ShardDelivery, RelayOrigin(number, epoch, shared.shards, self.steps))
        self._deliveries: dict[str, ShardDelivery] = {}  # by key, each opened when it is first needed
        self._is_stopped = False
        for key in context.unopened_keys() & shared.definitions.by_key.keys():
            self._delivery(key)
        context.drop_unopened()
        shared.links.add(number, entities)
        shared.definitions.users.append(self)
        entities.listeners.append(self.matcher.entity_changed)

    def stop(self) -> None:
        """The last commit's notifications are still stored, for the next owner to send."""
        self.matcher.match_coalesced()
        self._is_stopped = True
        self._shared.definitions.users.remove(self)
        self._shared.links.remove(self._number)
        for delivery in self._deliveries.values():
            delivery.stop()

    def subscription_changed(self, key: str, after: Subscription | None) -> None:
        if key in self._deliveries:
            if after is None:
                self._deliveries.pop(key).discard()
            else:
                self._deliveries[key].follow(after)

    async def redact(self, tenant: str, ids: Collection[str] | None) -> int:
        return await redaction.redact(self._context, tenant, None if ids is None else frozenset(ids))

    def _delivery(self, key: str) -> ShardDelivery:
        delivery = self._deliveries.get(key)
        if delivery is None:
            opened = self._context.open(self._shared.definitions.by_key[key], self._send, self._new_delivery)
            assert isinstance(opened, ShardDelivery)
            delivery = self._deliveries[key] = opened
            if self._is_stopped:
                delivery.stop()
        return delivery

    def _notify(self, subscriptions: list[Subscription], entities: list[Entity]) -> None:
        now_ms, known = self._context.gate.clock.now_ms(), self._shared.definitions.by_key
        audience: list[SubscriptionDelivery] = [
            self._delivery(each.key) for each in subscriptions if each.key in known and each.is_live(now_ms)
        ]
        if self.matcher.operation.endswith("Batch"):
            unpaced = [each for each in audience if not is_paced(each.subscription)]
            contents.store_for(self._context, unpaced, entities, BATCH_PART)
            audience = [each for each in audience if is_paced(each.subscription)]
        contents.store_for(self._context, audience, entities)

    def _set_aside(self, subscription: Subscription, entity: Entity, fault: str) -> None:
        is_known = subscription.key in self._shared.definitions.by_key
        if is_known and subscription.is_live(self._context.gate.clock.now_ms()):
            contents.set_aside(self._delivery(subscription.key), entity, fault)

    async def _send(self, subscription: Subscription, notification: Notification) -> None:
        """A part of a batch comes here only as a witness."""
        await self._shared.sender.send(subscription, replace(notification, reason=""))

    async def _follow(self, since: int, changes: bytes) -> None:
        """Its commit proves that the shard has no later owner, which might have missed these changes."""
        copies = self._shared.definitions
        await copies.follow(self._definitions, since, changes)
        self._context.documents.put(EDITION_KIND, "", "", {"edition": copies.edition})

    async def _is_about_to_relay(self, key: str) -> bool:
        return key in self._deliveries and self._deliveries[key].is_about_to_relay()

    async def _relay_now(self, key: str) -> None:
        if key in self._deliveries:
            await self._deliveries[key].relay_now()

    async def _statuses(self, keys: list[str]) -> bytes:
        return encode({key: self._deliveries[key].status() for key in keys if key in self._deliveries})

    async def _health(self) -> bytes:
        return encode(self._context.health(self._stalls.stalled("subscription")))

    async def _retry(self, key: str) -> None:
        if (delivery := self._deliveries.get(key)) is not None:
            delivery.follow(delivery.subscription)

    async def _dead_letter_times(self, key: str, count: int) -> list[int]:
        return self._deliveries[key].dead_letter_times(count) if key in self._deliveries else []

    async def _dead_letters(self, key: str, start: int, count: int) -> bytes:
        delivery = self._deliveries.get(key) if count else None
        return encode(
            [] if delivery is None else await self._shared.sender.dead_letters(delivery, start, count)
        )

    async def _take_dead_letters(self, key: str, send_again: bool) -> int:
        return await self._deliveries[key].take_dead_letters(send_again) if key in self._deliveries else 0
