"""Puts the context broker together, and serves it under /ngsi-ld/v1."""

from collections.abc import AsyncIterator, Callable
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
from headrace.server import receivers, rollups, twin_shard, twin_subscriptions
from headrace.server.change_streams import ChangeStreams
from headrace.server.namespaces import configured_namespaces
from headrace.server.parts import Parts
from headrace.server.twin_contexts import open_contexts
from headrace.twins.calls import LocalEntities
from headrace.twins.erasure import Eraser
from headrace.twins.facade import Twins
from headrace.twins.local_history import LocalHistory, history_of
from headrace.twins.shard import Shard
from headrace.twins.tenants import Tenants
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
async def running(
    parts: Parts,
    with_other_shards: Callable[[Shard], LocalEntities] = lambda home: home.operations,
    with_other_history: Callable[[Shard, LocalEntities], LocalHistory] = lambda home, _: history_of(home),
) -> AsyncIterator[None]:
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
    async with AsyncExitStack() as stack:
        stack.push_async_callback(http.close)
        home = await stack.enter_async_context(twin_shard.opened(config, store, documents, tenants))
        local = with_other_shards(home)
        twins = parts.twins = Twins(home, local, with_other_history(home, local), contexts, http)
        ChangeStreams(home.journal, parts.broker, tenants)
        api = NgsiApi(parts.router, twins, parts.audit)
        for resource in _RESOURCES:
            resource.add_routes(api)
        await stack.enter_async_context(twin_subscriptions.running(parts, twins, api))
        stack.enter_context(twin_shard.ageing(home))
        stack.enter_context(rollups.running(parts))
        stack.enter_context(receivers.running(parts))
        twins.snapshots.start()
        stack.push_async_callback(twins.snapshots.stop)
        parts.eraser = Eraser(twins, parts.receivers, store.purge)
        parts.eraser.start()
        stack.push_async_callback(parts.eraser.stop)
        yield
