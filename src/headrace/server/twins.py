"""Puts the context broker together, and serves it under /ngsi-ld/v1."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from headrace.api.ngsi_ld import attributes, batches, consumption, discovery, entities, entity_maps, snapshots
from headrace.api.ngsi_ld.common import Api
from headrace.server import twin_history, twin_subscriptions
from headrace.server.namespaces import configured_namespaces
from headrace.server.parts import Parts
from headrace.server.twin_contexts import open_contexts
from headrace.twins.facade import Twins
from headrace.twins.tenants import Tenants
from headrace.wires.http_client import OutboundHttp


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    config, store, http = parts.config.twins, parts.store, OutboundHttp(parts.access.outbound_refusal)
    documents = store.documents()
    contexts = open_contexts(config.contexts, parts.loaded.folder, documents, http, parts.clock)
    tenants = Tenants(
        documents,
        parts.config.broker.namespaces_max,
        lambda name: name in parts.broker.namespaces or name in configured_namespaces(parts.config),
        lambda: parts.access.is_open,
    )
    twins = parts.twins = Twins(config, parts.gate, store.entities(), documents, contexts, http, tenants)
    api = Api(parts.router, twins, parts.audit)
    for resource in (entities, attributes, batches, consumption, discovery, entity_maps, snapshots):
        resource.add_routes(api)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(http.close)
        await stack.enter_async_context(twin_history.running(parts, twins, api))
        await stack.enter_async_context(twin_subscriptions.running(parts, twins, api))
        stack.callback(asyncio.create_task(twins.entities.keep_expiring()).cancel)
        twins.snapshots.start()
        stack.push_async_callback(twins.snapshots.stop)
        yield
