"""Gives the twins their subscriptions, their registry, federation and the routes for stored @contexts."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from headrace.api.ngsi_ld import contexts, registrations, subscriptions
from headrace.api.ngsi_ld.common import NgsiApi
from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.server.parts import Parts
from headrace.twins.documents import Document
from headrace.twins.facade import Twins
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.history import FederatedHistory
from headrace.twins.federation.operations import Federation
from headrace.twins.federation.self_registration import SelfRegistration
from headrace.twins.federation.source_notifications import SourceNotifications
from headrace.twins.federation.subscriptions import ForwardedSubscriptions
from headrace.twins.federation.sync_jobs import RemoteSyncJobs
from headrace.twins.log import feed
from headrace.twins.model.jsonld.library import StoredContext
from headrace.twins.registry import registry
from headrace.twins.registry.identity import BrokerIdentity
from headrace.twins.registry.registration import Registration
from headrace.twins.registry.watchers import RegistrySubscriptions
from headrace.twins.subscriptions import catalog
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.notifier import Notifier
from headrace.twins.subscriptions.other_shards import OtherShards
from headrace.twins.subscriptions.service import Subscriptions
from headrace.twins.subscriptions.subscription import Subscription
from headrace.wires.addresses import address_text, is_wildcard
from headrace.wires.mqtt_publisher import OutboundMqtt

Resource = TypeVar("Resource", Subscription, Registration)


@asynccontextmanager
async def running(parts: Parts, twins: Twins, api: NgsiApi, shards: OtherShards) -> AsyncIterator[None]:
    config, documents, entities, gate = twins.config, twins.documents, twins.entities, parts.gate
    public_url = twins.contexts.library.public_url = _public_url(parts)
    identity = BrokerIdentity(config.federation.alias, documents, parts.clock)
    twins.registry = registry.Registry(documents, twins.local, entities.now, identity, parts.clock)
    forwarder = twins.forwarder = Forwarder(
        config.federation, twins.registry, twins.contexts, twins.http, parts.clock
    )
    twins.operations = Federation(twins.local, forwarder, parts.clock)
    twins.temporal = FederatedHistory(twins.history, forwarder)
    twins.sync_jobs = RemoteSyncJobs(documents, twins.http, gate, duration_ms(config.federation.timeout))
    if config.federation.register_entities != "off":
        registrar = twins.registrar = SelfRegistration(
            config.federation, twins.registry, twins.sync_jobs, twins.journal, public_url
        )
        entities.listeners.append(registrar.entity_changed)

    mqtt = OutboundMqtt(parts.access.outbound_refusal)
    delivery_context = DeliveryContext(
        config.notifications, gate, parts.store.notifications(), documents, parts.access.principal
    )
    shared = (
        delivery_context,
        Notifier(config.notifications, twins.contexts, twins.http, mqtt),
        twins.contexts,
        entities,
    )
    twins.subscriptions = Subscriptions(*shared, twins.operations.query, shards)
    twins.registry_subscriptions = RegistrySubscriptions(*shared, twins.registry)
    delivery_context.log.release_unclaimed()
    forwarded = ForwardedSubscriptions(
        twins.subscriptions, forwarder, twins.sync_jobs, documents, gate, public_url
    )
    from_sources = SourceNotifications(
        twins.subscriptions, forwarded, twins.operations, twins.contexts, parts.clock
    )
    _feed_change_streams(twins)

    contexts.add_routes(api)
    registrations.add_routes(api)
    subscriptions.add_routes(api, "/subscriptions", twins.subscriptions)
    subscriptions.add_routes(api, "/csourceSubscriptions", twins.registry_subscriptions)
    subscriptions.add_receiving_route(api, from_sources)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(mqtt.close)
        stack.enter_context(parts.stalls.watching("subscription", delivery_context.busy))
        stack.enter_context(parts.stalls.watching("federation", twins.sync_jobs.busy))
        for part in (
            twins.registry,
            twins.sync_jobs,
            twins.subscriptions,
            twins.registry_subscriptions,
            forwarded,
        ):
            stack.callback(part.close)
        yield


def _public_url(parts: Parts) -> str:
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
