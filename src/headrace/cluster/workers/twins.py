"""The worker that runs the twins on PostgreSQL, when it has the lease."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import msgspec

from headrace.api.management.framework import ManagementApi
from headrace.api.management.openapi import document
from headrace.cluster.leases import BROKER, TWINS
from headrace.cluster.node.gateway import HttpRpcHandler
from headrace.cluster.transport.rpc import Handler, RpcClient, serve_rpc
from headrace.cluster.twins.coordinator import Coordinator
from headrace.cluster.users import CopiedUsers
from headrace.cluster.workers.base import LOOK_EVERY_S, Worker
from headrace.routes.config import RouteConfig
from headrace.server import access, assembly, http, resources
from headrace.server.management import manage_twins
from headrace.server.namespaces import LocalTenants
from headrace.server.parts import Parts

_log = logging.getLogger(__name__)


class TwinsWorker(Worker):
    async def run(self) -> None:
        member = self.member
        self.watch_database()
        broker = RpcClient(member, BROKER)
        users = CopiedUsers(broker)
        await users.renew()  # no request can be authenticated before the users are known
        member.spawn(users.follow())
        while member.roster.own.trouble or (epoch := await member.leases.take(TWINS)) is None:
            await asyncio.sleep(LOOK_EVERY_S)
        store = await self.open_database(TWINS, epoch)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(store.close)
            with assembly.explained(self.loaded):
                parts = self.new_parts(store)
                coordinator = Coordinator(member, parts)
                own = (partial(access.running, users=users), resources.running, http.running)
                await assembly.start(parts, (*own, coordinator.running), (), stack)
            users.on_change = parts.access.users_changed
            users.on_change()
            self.announce_logins(parts)
            stack.callback(member.withdraw, TWINS)
            serve_rpc(member, TWINS, parts.gate, _handlers(parts, broker) | coordinator.handlers())
            member.leases.start_serving(TWINS)
            _log.info("this node now runs the twins")
            await asyncio.Event().wait()


def _handlers(parts: Parts, broker: RpcClient) -> dict[str, Handler]:
    api = ManagementApi(parts.router, parts.audit)
    tenants = LocalTenants(parts.twins)

    async def describe() -> dict[str, Any]:
        return document(api.operations)

    async def audit() -> bytes:
        return msgspec.json.encode(list(parts.audit.events()))

    async def stored_routes() -> list[RouteConfig]:
        return msgspec.json.decode(await broker.call("stored routes"), type=list[RouteConfig])

    async def delete_tenant(name: str) -> None:
        await tenants.delete(name)
        parts.broker.delete_namespace(name)

    management: dict[str, Handler] = {
        "samples": manage_twins(api, parts, stored_routes),
        "openapi": describe,
        "audit": audit,
        "add tenant": tenants.add,
        "delete tenant": delete_tenant,
    }
    return management | HttpRpcHandler(parts.http).handlers
