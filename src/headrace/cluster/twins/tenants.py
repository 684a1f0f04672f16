"""The tenants as a partition's shard sees them. The coordinator has the list, and the shard those it holds.

Before a route first writes to a namespace here, the shard reads the coordinator's list from the database.
The coordinator is told of each tenant that gains its first entity here, also after a restart.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Final

from headrace.cluster.transport.rpc import RETRY_GAP_S, RpcClient, UnitUnavailable
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.core.waiting import on_disk
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.postgres.twin_documents import PostgresDocuments
from headrace.twins.model.errors import Forbidden
from headrace.twins.sharding import HOME
from headrace.twins.tenants import TENANT_KIND, Tenants, being_deleted

TENANTS_HELD: Final = "tenants held"


class ShardTenants(Tenants):
    def __init__(
        self,
        store: PostgresBackend,
        count_max: int,
        is_declared: Callable[[str], bool],
        is_open: Callable[[], bool],
    ) -> None:
        super().__init__(store.documents(), count_max, is_declared, is_open)
        self._gate = store.gate
        self._at_home = PostgresDocuments(store.store, HOME)
        self._listed: dict[str, bool] = {}  # whether each of the coordinator's is being deleted
        self._untold = set(self._names) - {DEFAULT_NAMESPACE}
        self._grew = asyncio.Event()

    async def refresh(self) -> None:
        listed = await self._at_home.fetch_all(TENANT_KIND)
        self._listed = {name: bool(tenant.get("closed")) for name, _, tenant in listed}

    def add(self, name: str) -> None:
        super().add(name)
        self._untold.add(name)
        self._grew.set()

    async def keep_telling(self, coordinator: RpcClient) -> None:
        while True:
            self._grew.clear()
            self._untold &= self._names
            if not (names := list(self._untold)):
                await self._grew.wait()
                continue
            await on_disk(self._gate)
            with contextlib.suppress(UnitUnavailable):
                self._untold.difference_update(await coordinator.call(TENANTS_HELD, names))
            if not self._untold.isdisjoint(names):
                await asyncio.sleep(RETRY_GAP_S)

    def _check_new(self, name: str, has_right: bool) -> None:
        if self._listed.get(name):
            raise being_deleted(name)
        if name not in self._listed:
            super()._check_new(name, has_right)
            if not self._is_declared(name) and len({*self._names, *self._listed}) >= self._count_max:
                raise Forbidden(f"there are {self._count_max} namespaces already; see broker.namespacesMax")
