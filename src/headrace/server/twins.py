"""Puts the context broker together, and serves it under /ngsi-ld/v1."""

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
from headrace.core.gate import Gate
from headrace.server import receivers, rollups, twin_shard, twin_subscriptions
from headrace.server.change_streams import ChangeStreams
from headrace.server.namespaces import configured_namespaces
from headrace.server.parts import Parts
from headrace.server.twin_contexts import open_contexts
from headrace.twins.calls import LocalEntities
from headrace.twins.erasure import Eraser
from headrace.twins.facade import Twins
from headrace.twins.local_history import LocalHistory, history_of
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.rollups.service import RunningRollup, start_in_one_shard
from headrace.twins.shard import Shard
from headrace.twins.subscriptions.other_shards import OtherShards
from headrace.twins.tenants import Tenants
from headrace.twins.write.entities import Entities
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


class OneShard:
    """Makes the parts that span all shards. A single server has only its home shard."""

    def entities(self, home: Shard) -> LocalEntities:
        return home.operations

    def history(self, home: Shard, entities: LocalEntities) -> LocalHistory:
        return history_of(home)

    def subscriptions(self, home: Shard) -> OtherShards:
        return OtherShards()

    def start_rollup(self, config: RollupConfig, entities: Entities, gate: Gate) -> RunningRollup:
        return start_in_one_shard(config, entities, gate)


@asynccontextmanager
async def running(parts: Parts, sharding: OneShard | None = None) -> AsyncIterator[None]:
    sharding = sharding or OneShard()
    config, store, http = parts.config.twins, parts.store, OutboundHttp(parts.access.outbound_refusal)
    documents = store.documents()
    public_url = twin_subscriptions.public_url(parts)
    contexts = open_contexts(
        config.contexts, parts.loaded.folder, documents, http, parts.clock, config.strict, public_url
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
        local = sharding.entities(home)
        history = sharding.history(home, local)
        ChangeStreams(home.journal, parts.broker, tenants)
        federation = stack.enter_context(
            twin_subscriptions.federated(home, local, history.history, contexts, http)
        )
        catalogs = await stack.enter_async_context(
            twin_subscriptions.notifying(
                parts, home, contexts, http, federation, sharding.subscriptions(home)
            )
        )
        twins = parts.twins = Twins(home, local, history, contexts, http, federation, *catalogs)
        api = NgsiApi(parts.router, twins, parts.audit)
        for resource in _RESOURCES:
            resource.add_routes(api)
        stack.enter_context(twin_subscriptions.serving(parts, twins, api))
        stack.enter_context(twin_shard.ageing(home))
        stack.enter_context(rollups.running(parts, sharding.start_rollup))
        stack.enter_context(receivers.running(parts))
        twins.snapshots.start()
        stack.push_async_callback(twins.snapshots.stop)
        parts.eraser = Eraser(twins, parts.receivers, store.purge)
        parts.eraser.start()
        stack.push_async_callback(parts.eraser.stop)
        await twins.subscriptions.prepare()
        yield
