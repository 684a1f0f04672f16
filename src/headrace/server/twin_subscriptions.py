"""Builds federation and the two kinds of subscription, and serves their routes and those of @contexts."""

import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from typing import TypeVar

from headrace.api.ngsi_ld import contexts as context_routes
from headrace.api.ngsi_ld import registrations, subscriptions
from headrace.api.ngsi_ld.common import NgsiApi
from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.server.parts import Parts
from headrace.twins.calls import LocalEntities
from headrace.twins.documents import Document
from headrace.twins.facade import FederationParts, Twins
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.history import FederatedHistory
from headrace.twins.federation.operations import Federation
from headrace.twins.federation.self_registration import SelfRegistration
from headrace.twins.federation.source_notifications import SourceNotifications
from headrace.twins.federation.subscriptions import ForwardedSubscriptions
from headrace.twins.federation.sync_jobs import RemoteSyncJobs
from headrace.twins.history.service import History
from headrace.twins.log import feed
from headrace.twins.model.jsonld.library import StoredContext
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.outbound import HttpClient
from headrace.twins.registry import registry
from headrace.twins.registry.identity import BrokerIdentity
from headrace.twins.registry.registration import Registration
from headrace.twins.registry.watchers import RegistrySubscriptions
from headrace.twins.shard import Shard
from headrace.twins.subscriptions import catalog
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.other_shards import OtherShards
from headrace.twins.subscriptions.service import Subscriptions
from headrace.twins.subscriptions.subscription import Subscription
from headrace.wires.addresses import address_text, is_wildcard
from headrace.wires.mqtt_publisher import OutboundMqtt

Resource = TypeVar("Resource", Subscription, Registration)


@contextmanager
def federated(
    home: Shard, local: LocalEntities, history: History, contexts: Contexts, http: HttpClient
) -> Iterator[FederationParts]:
    config, documents, clock = home.config.federation, home.documents, home.gate.clock
    identity = BrokerIdentity(config.alias, documents, clock)
    sources = registry.Registry(documents, local, home.entities.now, identity, clock)
    forwarder = Forwarder(config, sources, contexts, http, clock)
    sync_jobs = RemoteSyncJobs(documents, http, home.gate, duration_ms(config.timeout))
    registrar = None
    if config.register_entities != "off":
        registrar = SelfRegistration(config, sources, sync_jobs, home.journal, contexts.library.public_url)
        home.entities.listeners.append(registrar.entity_changed)
    operations, temporal = Federation(local, forwarder, clock), FederatedHistory(history, forwarder)
    with closing(sources), closing(sync_jobs):
        yield FederationParts(sources, forwarder, sync_jobs, registrar, operations, temporal)


@asynccontextmanager
async def notifying(
    parts: Parts,
    home: Shard,
    contexts: Contexts,
    http: HttpClient,
    federation: FederationParts,
    shards: OtherShards,
) -> AsyncIterator[tuple[Subscriptions, RegistrySubscriptions]]:
    config, mqtt = home.config.notifications, OutboundMqtt(parts.access.outbound_refusal)
    delivery_context = DeliveryContext(
        config, parts.gate, parts.store.notifications(), home.documents, parts.access.principal
    )
    shared = delivery_context, Notifier(config, contexts, http, mqtt), contexts, home.entities
    async with AsyncExitStack() as stack:
        stack.push_async_callback(mqtt.close)
        stack.enter_context(parts.stalls.watching("subscription", delivery_context.busy))
        to_entities = stack.enter_context(
            closing(Subscriptions(*shared, federation.operations.query, shards))
        )
        to_registry = stack.enter_context(closing(RegistrySubscriptions(*shared, federation.registry)))
        delivery_context.log.release_unclaimed()
        yield to_entities, to_registry


@contextmanager
def serving(parts: Parts, twins: Twins, api: NgsiApi) -> Iterator[None]:
    url = twins.contexts.library.public_url
    forwarded = ForwardedSubscriptions(
        twins.subscriptions, twins.forwarder, twins.sync_jobs, twins.documents, parts.gate, url
    )
    from_sources = SourceNotifications(
        twins.subscriptions, forwarded, twins.operations, twins.contexts, parts.clock
    )
    _feed_change_streams(twins)

    context_routes.add_routes(api)
    registrations.add_routes(api)
    subscriptions.add_routes(api, "/subscriptions", twins.subscriptions)
    subscriptions.add_routes(api, "/csourceSubscriptions", twins.registry_subscriptions)
    subscriptions.add_receiving_route(api, from_sources)
    with closing(forwarded), parts.stalls.watching("federation", twins.sync_jobs.busy):
        yield


def public_url(parts: Parts) -> str:
    if (configured := parts.config.twins.public_url) is not None:
        return configured.rstrip("/")
    host, port = parts.listeners.addresses.get("http", ("localhost", 0))
    address = address_text(socket.gethostname() if is_wildcard(host) else host, port)
    return f"{'https' if parts.config.http.tls else 'http'}://{address}"


def _feed_change_streams(twins: Twins) -> None:
    journal, library = twins.journal, twins.contexts.library

    def announcer(
        topic: Callable[[Resource], str], show: Callable[[Resource], Document]
    ) -> Callable[[Resource | None, Resource | None], None]:
        def announce(before: Resource | None, after: Resource | None) -> None:
            operation = "create" if before is None else "delete" if after is None else "update"
            if resource := after or before:
                journal.announce(resource.namespace, topic(resource), operation, resource.id, show(resource))

        return announce

    def announce_context(entry: StoredContext, stored: bool) -> None:
        details, operation = library.describe(entry), "create" if stored else "delete"
        document = details | {"@context": entry.value} if stored else details
        journal.announce(
            entry.namespace or DEFAULT_NAMESPACE, "AtContext", operation, details["URL"], document
        )

    def topic_of(registration: Registration) -> str:
        return feed.OWN_REGISTRATION if twins.registry.is_own(registration) else "CSource"

    twins.subscriptions.listeners.append(announcer(lambda _: "Subscription", catalog.without_secrets))
    twins.registry_subscriptions.listeners.append(announcer(lambda _: "CSourceSub", catalog.without_secrets))
    twins.registry.listeners.append(announcer(topic_of, registry.without_secrets))
    library.listeners.append(announce_context)
