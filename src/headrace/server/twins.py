"""Puts the context broker together, and serves it under /ngsi-ld/v1."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from headrace.api.ngsi_ld import (
    attributes,
    batches,
    consumption,
    discovery,
    entities,
    entity_maps,
    snapshots,
    temporal,
    version,
)
from headrace.api.ngsi_ld.common import NgsiApi
from headrace.server import receivers, rollups, twin_history, twin_subscriptions
from headrace.server.change_streams import ChangeStreams
from headrace.server.namespaces import configured_namespaces
from headrace.server.parts import Parts
from headrace.server.twin_contexts import open_contexts
from headrace.twins.erasure import Eraser
from headrace.twins.facade import Twins
from headrace.twins.history.rolled_up import RolledUp
from headrace.twins.log.journal import TwinJournal
from headrace.twins.state.cache import EntityCache
from headrace.twins.tenants import Tenants
from headrace.twins.write.apply import Applier
from headrace.twins.write.journal_maintenance import JournalMaintenance
from headrace.wires.http_client import OutboundHttp

_RESOURCES = (
    entities,
    attributes,
    batches,
    consumption,
    discovery,
    entity_maps,
    snapshots,
    temporal,
    version,
)


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    config, store, http = parts.config.twins, parts.store, OutboundHttp(parts.access.outbound_refusal)
    documents = store.documents()
    contexts = open_contexts(
        config.contexts, parts.loaded.folder, documents, http, parts.clock, config.strict
    )
    tenants = Tenants(
        documents,
        parts.config.broker.namespaces_max,
        lambda name: name in parts.broker.namespaces or name in configured_namespaces(parts.config),
        lambda: parts.access.is_open,
    )
    journal = TwinJournal(store.twin_journal(), parts.gate)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(http.close)
        history, head = await stack.enter_async_context(twin_history.running(parts, journal))
        applier = Applier(EntityCache(store.entities(), parts.gate), journal, head, tenants, parts.gate)
        journal_maintenance = JournalMaintenance(applier, parts.gate, config.feed)
        await journal_maintenance.start()
        head.start()
        if any(rule.tiers for rule in config.history.rules):
            applier.check = RolledUp(config.history.rules, head).check
        stack.push_async_callback(journal_maintenance.stop)
        twins = parts.twins = Twins(config, parts.gate, applier, history, head, documents, contexts, http)
        ChangeStreams(journal, parts.broker, tenants)
        api = NgsiApi(parts.router, twins, parts.audit)
        for resource in _RESOURCES:
            resource.add_routes(api)
        await stack.enter_async_context(twin_subscriptions.running(parts, twins, api))
        stack.callback(asyncio.create_task(twins.entities.keep_expiring()).cancel)
        stack.enter_context(rollups.running(parts))
        stack.enter_context(receivers.running(parts))
        twins.snapshots.start()
        stack.push_async_callback(twins.snapshots.stop)
        stack.callback(asyncio.create_task(twins.retention.keep_applying()).cancel)
        parts.eraser = Eraser(twins, parts.receivers, store.purge)
        parts.eraser.start()
        stack.push_async_callback(parts.eraser.stop)
        yield
