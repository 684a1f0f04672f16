"""Keeps a reduced copy of each subscription at each source that matches it (5.8.1.4)."""

import hashlib
import uuid
from dataclasses import dataclass
from typing import Final

from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.twins.documents import Document, Documents
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.query_text import conditions, selector_objects
from headrace.twins.federation.source import ContextSource
from headrace.twins.federation.sync_jobs import RemoteSyncJob, RemoteSyncJobs
from headrace.twins.model.jsonld.core_terms import CORE_URL
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.registry.demand import Demand
from headrace.twins.registry.registration import API_PATH, Registration, SourceRoute
from headrace.twins.subscriptions.service import Subscriptions
from headrace.twins.subscriptions.spelling import context_of
from headrace.twins.subscriptions.subscription import Subscription

RECEIVING_PATH: Final = f"{API_PATH}/sourceNotifications"

_DOCUMENT_KIND: Final = "forwarded subscription"
# A copy that outlives this is told that it is gone whenever it notifies.
_DELETE_ATTEMPTS: Final = 5
# A child broker registers entities by the thousand, and each refresh reads all of them. A crash loses
# nothing by this wait, since every subscription is refreshed at the start.
_DEBOUNCE_MS: Final = 200


@dataclass
class Copy:
    id: str  # random, so that only its source can notify under it
    namespace: str
    subscription_id: str
    route: str
    collection_url: str
    headers: dict[str, str]
    is_deletable: bool
    body: Document
    last_notification_id: str | None = None


class ForwardedSubscriptions:
    def __init__(
        self,
        subscriptions: Subscriptions,
        forwarder: Forwarder,
        sync_jobs: RemoteSyncJobs,
        documents: Documents,
        gate: Gate,
        public_url: str,
    ) -> None:
        self._subscriptions = subscriptions
        self._forwarder = forwarder
        self._sync_jobs = sync_jobs
        self._documents = documents
        self._gate = gate
        self._receiving_url = public_url + RECEIVING_PATH
        self._by_id: dict[str, Copy] = {}
        self._by_subscription: dict[tuple[str, str], dict[str, Copy]] = {}
        self._stale: set[tuple[str, str]] = set()
        self._timer: Timer | None = None
        for _, _, fields in documents.all(_DOCUMENT_KIND):
            self._remember(Copy(**fields))
        subscriptions.listeners.append(self._subscription_changed)
        forwarder.registry.listeners.append(self._registration_changed)
        for delivery in subscriptions:  # this broker's address may have changed
            self._subscription_changed(None, delivery.subscription)

    def find(self, copy_id: str) -> Copy | None:
        return self._by_id.get(copy_id)

    def take(self, copy: Copy, notification_id: object) -> bool:
        """Notes a notification. False if it repeats the last one, or if the copy was withdrawn meanwhile."""
        is_repeat = notification_id is not None and str(notification_id) == copy.last_notification_id
        if is_repeat or copy.id not in self._by_id:
            return False
        copy.last_notification_id = str(notification_id)
        self._documents.put(_DOCUMENT_KIND, copy.namespace, copy.id, vars(copy))
        return True

    def sources(self, subscription: Subscription, ids: list[str] | None = None) -> dict[str, ContextSource]:
        """A periodic subscription needs no copies, since its query reaches the sources."""
        if subscription.interval_ms is not None:
            return {}
        demand = self._demand(subscription)
        if ids:
            demand.selectors = [Selector(ids=ids)]
        found = self._forwarder.readers(subscription.as_owner(), demand, "createSubscription")
        return {_digest(source.route): source for source in found}

    def is_split(self, subscription: Subscription) -> bool:
        return self._forwarder.is_split(subscription.split_entities)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _subscription_changed(self, before: Subscription | None, after: Subscription | None) -> None:
        for subscription in filter(None, (before, after)):
            key = subscription.namespace, subscription.id
            if key in self._by_subscription or self._forwarder.registry.has_sources(subscription.namespace):
                self._stale.add(key)
                self._gate.before_commit(self._refresh)

    def _registration_changed(self, before: Registration | None, after: Registration | None) -> None:
        for registration in filter(None, (before, after)):
            if not self._forwarder.registry.is_own(registration):
                for delivery in self._subscriptions.in_namespace(registration.namespace):
                    if self._demand(delivery.subscription).offers(registration):
                        self._stale.add((registration.namespace, delivery.subscription.id))
        if self._stale and self._timer is None:
            self._timer = self._gate.clock.call_later(_DEBOUNCE_MS, self._refresh)

    def _refresh(self) -> None:
        self.close()
        stale, self._stale = self._stale, set()
        for key in stale:
            delivery = self._subscriptions.find(*key)
            sources = self.sources(delivery.subscription) if delivery else {}
            for copy in list(self._by_subscription.get(key, {}).values()):
                if copy.route not in sources:
                    self._withdraw(copy)
            if delivery is not None:
                for route, source in sources.items():
                    self._place(delivery.subscription, route, source)

    def _demand(self, subscription: Subscription) -> Demand:
        filters = (
            EntityQuery(csf=subscription.conditions.csf)
            if self.is_split(subscription)
            else subscription.conditions
        )
        return Demand(
            subscription.selectors,
            subscription.watched,
            filters,
            subscription.projection.dataset_ids,
            subscription_id=subscription.id,
        )

    def _place(self, subscription: Subscription, route: str, source: ContextSource) -> None:
        copy = self._by_subscription.get((subscription.namespace, subscription.id), {}).get(route)
        if copy is None:
            call = subscription.as_owner()
            copy = Copy(
                id=f"urn:ngsi-ld:Subscription:{uuid.uuid4()}",
                namespace=subscription.namespace,
                subscription_id=subscription.id,
                route=route,
                collection_url=f"{source.route.url}/subscriptions",
                headers=self._forwarder.headers_for(call.tenant, source.route, call.headers),
                is_deletable="deleteSubscription" in source.operations,
                body={},
            )
            self._remember(copy)
        body = {"id": copy.id, **self._reduced(subscription, source)}
        if body != copy.body:
            can_patch = "updateSubscription" in source.operations and body.keys() >= copy.body.keys()
            replaces = bool(copy.body) and not can_patch and copy.is_deletable
            copy.body = body
            self._documents.put(_DOCUMENT_KIND, copy.namespace, copy.id, vars(copy))
            self._sync_jobs.add(RemoteSyncJob(copy.collection_url, copy.id, copy.headers, body, replaces))

    def _withdraw(self, copy: Copy) -> None:
        key = copy.namespace, copy.subscription_id
        del self._by_id[copy.id], self._by_subscription[key][copy.route]
        if not self._by_subscription[key]:
            del self._by_subscription[key]
        self._documents.delete(_DOCUMENT_KIND, copy.namespace, copy.id)
        if copy.is_deletable:
            self._sync_jobs.add(
                RemoteSyncJob(copy.collection_url, copy.id, copy.headers, None, False, _DELETE_ATTEMPTS)
            )
        else:
            self._sync_jobs.cancel(copy.collection_url, copy.id)

    def _remember(self, copy: Copy) -> None:
        self._by_id[copy.id] = copy
        self._by_subscription.setdefault((copy.namespace, copy.subscription_id), {})[copy.route] = copy

    def _reduced(self, subscription: Subscription, source: ContextSource) -> Document:
        """The subscription as it is sent to a source. Formats, projections and throttling
        are applied here.
        """
        document, used = subscription.record.document, subscription.record.terms.get("q", {})
        context = context_of(used)
        selectors = filter(None, map(source.narrowed, subscription.selectors or [Selector()]))
        entities = [item for s in selectors if s.types is not None for item in selector_objects(s, context)]
        watched = sorted(map(context.compact, source.share(subscription.watched) or source.attrs))
        endpoint = {"uri": self._receiving_url, "accept": "application/json"}
        own_terms = used.get("prefixes", {}) | used.get("terms", {})
        members = {
            "type": "Subscription",
            "entities": entities,
            "watchedAttributes": watched,
            **({} if self.is_split(subscription) else conditions(subscription.conditions, context)),
            **{
                name: document.get(name)
                for name in ("notificationTrigger", "datasetId", "expiresAt", "splitEntities")
            },
            "localOnly": source.route.local_only,
            "notification": {
                "endpoint": endpoint,
                "sysAttrs": True,
                "showChanges": subscription.show_changes,
            },
            "jsonldContext": CORE_URL if own_terms else None,
            "@context": [own_terms, CORE_URL] if own_terms else None,
        }
        return {name: value for name, value in members.items() if value} | {
            "isActive": subscription.is_active
        }


def _digest(route: SourceRoute) -> str:
    """The same for as long as the source is reached in the same way, across restarts too."""
    identity = route.url, route.tenant, route.mode, route.headers, route.local_only, sorted(route.operations)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
