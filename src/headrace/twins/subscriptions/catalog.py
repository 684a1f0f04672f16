"""Creating, updating, listing and deleting subscriptions to entities or registrations (5.8.1 to 5.8.5)."""

import asyncio
import heapq
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from headrace.core.pause import Pause
from headrace.twins.calls import Call
from headrace.twins.documents import Document
from headrace.twins.model.entity import NULL
from headrace.twins.model.errors import AlreadyExists, BadRequestData, Forbidden, NgsiError, ResourceNotFound
from headrace.twins.model.grants import covers_types
from headrace.twins.model.iot_agents import completed_subscription
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.model.members import Members, patched, without_password
from headrace.twins.model.names import checked_uri
from headrace.twins.model.times import format_instant
from headrace.twins.query.q import parse_q
from headrace.twins.subscriptions import spelling
from headrace.twins.subscriptions.delivery import SubscriptionDelivery
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.other_shards import OtherShards
from headrace.twins.subscriptions.sender import NotificationSender
from headrace.twins.subscriptions.status import DeliveryStatus, merged
from headrace.twins.subscriptions.subscription import FORMATS, StoredSubscription, Subscription
from headrace.twins.write.entities import Entities

_log = logging.getLogger(__name__)

# Given the subscription before and after, within the same commit. One of them may be None.
Listener = Callable[[Subscription | None, Subscription | None], None]


class Catalog(ABC):
    has_v2_formats = False

    def __init__(
        self,
        kind: str,
        delivery_context: DeliveryContext,
        notifier: Notifier,
        contexts: Contexts,
        entities: Entities,
        shards: OtherShards | None = None,
    ) -> None:
        self.shards = shards or OtherShards()
        self.listeners: list[Listener] = [self.shards.subscription_changed]
        self._kind = kind
        self.delivery_context = delivery_context
        self._clock = delivery_context.gate.clock
        self._links = self.shards.links(entities.links)
        self._notifier = notifier
        self._sender = NotificationSender(notifier, self._links, self._may_see, self._render)
        self._contexts = contexts
        self._entities = entities
        self._deliveries: dict[str, dict[str, SubscriptionDelivery]] = {}
        self._tickers: dict[str, asyncio.Task[None]] = {}
        for namespace, _, fields in delivery_context.documents.all(kind):
            self._install(self._compiled(namespace, StoredSubscription(**fields)))

    @abstractmethod
    def _render(self, subscription: Subscription, items: list[Any], context: Context) -> Any:
        """The `data` of a notification."""

    @abstractmethod
    def _may_see(self, owner: Call, item: Any) -> bool:
        """Checked again at sending, since the owner may have lost rights while the item was queued."""

    @abstractmethod
    async def _tick(self, delivery: SubscriptionDelivery) -> None:
        """The subscription's `timeInterval` has passed."""

    def __iter__(self) -> Iterator[SubscriptionDelivery]:
        return (delivery for found in self._deliveries.values() for delivery in found.values())

    def in_namespace(self, namespace: str) -> list[SubscriptionDelivery]:
        """Oldest first. Each has its `subscription`."""
        return list(self._deliveries.get(namespace, {}).values())

    def find(self, namespace: str, subscription_id: str) -> SubscriptionDelivery | None:
        return self._deliveries.get(namespace, {}).get(subscription_id)

    def visible(self, call: Call) -> list[SubscriptionDelivery]:
        return [d for d in self.in_namespace(call.namespace) if call.may("read", _types(d.subscription))]

    def owned(self, call: Call) -> list[SubscriptionDelivery]:
        """An endpoint may hold secrets, so a whole subscription is only for its owner and administrators."""
        return [d for d in self.in_namespace(call.namespace) if _may_manage(call, d.subscription)]

    def get(self, call: Call, subscription_id: str) -> SubscriptionDelivery:
        delivery = self.find(call.namespace, subscription_id)
        if delivery is None:
            raise ResourceNotFound(f"there is no subscription {subscription_id}")
        if not _may_manage(call, delivery.subscription):
            raise Forbidden(f"the subscription {subscription_id} belongs to another user")
        return delivery

    async def prepare(self) -> None:
        """Gets ready to notify the subscriptions that were stored."""
        for delivery in list(self):
            await self._notifier.prepare(delivery.subscription)

    async def create(self, call: Call, written: Document) -> str:
        await self._check_context(call, written)
        await self.shards.wait_until_reachable()
        written, now = completed_subscription(written, call.headers), self._entities.now()
        document = {"id": f"urn:ngsi-ld:Subscription:{uuid.uuid4()}"} | spelling.expanded(
            written, call.context
        )
        terms, via = _terms(written, call.context), call.headers.get("via", "")
        record = StoredSubscription(
            uuid.uuid4().hex, document, terms, call.context.source, via, call.principal.ticket(), now, now
        )
        subscription = self._checked(call, record, written)
        if self.find(call.namespace, subscription.id):
            raise AlreadyExists(f"there already is a subscription {subscription.id}")
        if sum(map(len, self._deliveries.values())) >= (
            most := self.delivery_context.config.subscriptions_max
        ):
            raise BadRequestData(f"there are {most} subscriptions, which is the most allowed; delete some")
        self._contexts.url_for(call.tenant, subscription.context_source)  # hosts it, if it has no URL
        self._store(None, subscription)
        await self.shards.wait_until_applied()
        await self._notifier.prepare(subscription)
        return subscription.id

    async def update(self, call: Call, subscription_id: str, fragment: Document) -> None:
        self.get(call, subscription_id)
        await self._check_context(call, fragment)
        await self.shards.wait_until_reachable()
        before = self.get(call, subscription_id).subscription
        record = replace(
            before.record,
            document=patched(before.record.document, spelling.expanded(fragment, call.context)),
            terms=before.record.terms | _terms(fragment, call.context),
            owner=call.principal.ticket() if before.is_owned_by(call.principal) else before.record.owner,
            modified_at=self._entities.now(),
        )
        self._store(before, self._checked(call, record, fragment))
        await self.shards.wait_until_applied()

    async def delete(self, call: Call, subscription_id: str) -> None:
        self.get(call, subscription_id)
        await self.shards.wait_until_reachable()
        self._remove(self.get(call, subscription_id))
        await self.shards.wait_until_applied()

    async def statuses(self, deliveries: list[SubscriptionDelivery]) -> list[DeliveryStatus]:
        keys = [delivery.subscription.key for delivery in deliveries]
        others = await self.shards.statuses(keys)
        return [
            merged([delivery.status(), *(found[key] for found in others if key in found)])
            for delivery, key in zip(deliveries, keys, strict=True)
        ]

    async def retry(self, delivery: SubscriptionDelivery) -> None:
        """Retries now, without waiting for the back-off to end."""
        delivery.follow(delivery.subscription)
        await self.shards.retry(delivery.subscription.key)

    async def dead_letters(self, delivery: SubscriptionDelivery, start: int, count: int) -> list[Document]:
        """Oldest first, with what the owner may still read of each."""
        key, end = delivery.subscription.key, start + count
        times = [delivery.dead_letter_times(end), *await self.shards.dead_letter_times(key, end)]
        labelled = ([(at_ms, shard) for at_ms in each] for shard, each in enumerate(times))
        holders = [shard for _, shard in islice(heapq.merge(*labelled), end)]
        earlier, shown = holders[:start], holders[start:]
        own, *spans = [(earlier.count(shard), shown.count(shard)) for shard in range(len(times))]
        found = [await self._sender.dead_letters(delivery, *own), *await self.shards.dead_letters(key, spans)]
        return [found[shard].pop(0) for shard in shown if found[shard]]

    async def take_dead_letters(self, delivery: SubscriptionDelivery, send_again: bool) -> int:
        taken = await delivery.take_dead_letters(send_again)
        return taken + await self.shards.take_dead_letters(delivery.subscription.key, send_again)

    def drop_namespace(self, namespace: str) -> None:
        """Deletes the namespace's subscriptions. `shards.wait_until_applied` waits for the other shards."""
        for delivery in self.in_namespace(namespace):
            self._remove(delivery)
        self._deliveries.pop(namespace, None)

    async def describe(
        self, deliveries: list[SubscriptionDelivery], context: Context, sys_attrs: bool = False
    ) -> list[Document]:
        documents = []
        for delivery, status in zip(deliveries, await self.statuses(deliveries), strict=True):
            document, record = self._document(delivery.subscription, context), delivery.subscription.record
            document["notification"] |= status.stats.members()
            if sys_attrs:
                document["createdAt"] = format_instant(record.created_at)
                document["modifiedAt"] = format_instant(record.modified_at)
            documents.append(document)
        return documents

    def close(self) -> None:
        for ticker in self._tickers.values():
            ticker.cancel()
        for delivery in self:
            delivery.stop()

    def _document(self, subscription: Subscription, context: Context) -> Document:
        document = spelling.compacted(subscription.record.document, context)
        return document | {"status": subscription.status(self._clock.now_ms())}

    async def _check_context(self, call: Call, written: Document) -> None:
        url = written.get("jsonldContext")
        if url not in (None, NULL):
            await self._contexts.resolve(call.tenant, checked_uri(url, "jsonldContext"))

    def _checked(self, call: Call, record: StoredSubscription, written: Document) -> Subscription:
        notification = written.get("notification")
        if isinstance(notification, dict) and (call.context.strict or not self.has_v2_formats):
            Members(notification, "notification").choice("format", FORMATS)
        subscription = self._compiled(call.namespace, record)
        for member in spelling.QUERIES:
            if member in written and member in record.document:
                # A new query is checked more strictly than a stored one.
                parse_q(record.document[member], call.context, parameter=member)
        if "expiresAt" in written and subscription.status(self._clock.now_ms()) == "expired":
            raise BadRequestData("expiresAt lies in the past")
        for name in _types(subscription):  # a grant limits it to the entities that its owner may read
            if not any(covers_types(grant, [name]) for grant in call.grants("read")):
                call.require("read", [name])
        return subscription

    def _compiled(self, namespace: str, record: StoredSubscription) -> Subscription:
        lookup = partial(self._links.get, namespace)
        return Subscription(namespace, record, lookup, self.delivery_context.principal_of)

    def _store(self, before: Subscription | None, after: Subscription) -> None:
        self.delivery_context.documents.put(self._kind, after.namespace, after.id, vars(after.record))
        self._install(after)
        for listener in self.listeners:
            listener(before, after)

    def _install(self, subscription: Subscription) -> None:
        deliveries = self._deliveries.setdefault(subscription.namespace, {})
        if subscription.id in deliveries:
            deliveries[subscription.id].follow(subscription)
        else:
            deliveries[subscription.id] = self.delivery_context.open(subscription, self._sender.send)
        self._stop_ticker(subscription)
        if subscription.interval_ms is not None and subscription.is_active:
            ticking = self._keep_ticking(deliveries[subscription.id], subscription.interval_ms)
            self._tickers[subscription.key] = asyncio.create_task(ticking)

    def _remove(self, delivery: SubscriptionDelivery) -> None:
        subscription = delivery.subscription
        del self._deliveries[subscription.namespace][subscription.id]
        self._stop_ticker(subscription)
        delivery.discard()
        self.delivery_context.documents.delete(self._kind, subscription.namespace, subscription.id)
        for listener in self.listeners:
            listener(subscription, None)

    def _stop_ticker(self, subscription: Subscription) -> None:
        if ticker := self._tickers.pop(subscription.key, None):
            ticker.cancel()

    async def _keep_ticking(self, delivery: SubscriptionDelivery, interval_ms: int) -> None:
        pause, due = Pause(self._clock), self._clock.monotonic_ms()
        while True:
            due = max(due + interval_ms, self._clock.monotonic_ms())
            await pause.sleep(due - self._clock.monotonic_ms())
            if not delivery.subscription.is_live(self._clock.now_ms()):
                return
            try:
                if not delivery.outbox.waiting:  # or else a dead endpoint would pile up stale copies
                    await self._tick(delivery)
            except NgsiError as error:
                _log.warning(
                    "subscription %s: its periodic query failed: %s", delivery.subscription.id, error
                )


def without_secrets(subscription: Subscription) -> Document:
    document = spelling.compacted(subscription.record.document, CORE)
    endpoint = {"uri": without_password(subscription.endpoint.uri), "accept": subscription.endpoint.accept}
    return document | {"notification": document["notification"] | {"endpoint": endpoint}}


def _may_manage(call: Call, subscription: Subscription) -> bool:
    return call.principal.unrestricted or subscription.is_owned_by(call.principal)


def _terms(written: Document, context: Context) -> Document:
    queries = [member for member in spelling.QUERIES if member in written]
    return {member: spelling.terms_used(str(written[member]), context) for member in queries}


def _types(subscription: Subscription) -> list[str]:
    selections = [selector.types.names if selector.types else () for selector in subscription.selectors]
    return [name for names in selections or [()] for name in names or ["*"]]
