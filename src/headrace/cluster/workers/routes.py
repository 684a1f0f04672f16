"""The worker that runs its share of the routes' partitions. All compute the same placement."""

import asyncio
import logging
from contextlib import AsyncExitStack

from headrace.access.service import Access
from headrace.cluster.leases import BROKER, partition_unit
from headrace.cluster.placement import is_settled, spread
from headrace.cluster.roster import Presence
from headrace.cluster.routes import partition
from headrace.cluster.transport.rpc import RpcClient
from headrace.cluster.twins.hosting import ShardProcess
from headrace.cluster.users import CopiedUsers
from headrace.cluster.workers.base import LOOK_EVERY_S, Worker
from headrace.core.loop_clock import LoopClock
from headrace.server.access import guards, new_access
from headrace.storage.postgres.readers import Readers

_log = logging.getLogger(__name__)


class RoutesWorker(Worker):
    _access: Access | None = None
    _readers: Readers | None = None

    async def run(self) -> None:
        member, own = self.member, self.member.roster.own
        self._running: dict[str, AsyncExitStack] = {}
        # PostgreSQL ends a store that is idle while it opens, so no partition loads its state meanwhile.
        self._opening = asyncio.Lock()
        self.watch_database()
        self._access = await self._copied_access()
        self._process = ShardProcess(member, self._access, lambda: self.loaded.config)
        # Each move has its own task, since one partition's last commit may wait for another to start.
        moving: dict[int, asyncio.Task[None]] = {}
        try:
            while True:
                await asyncio.sleep(LOOK_EVERY_S)
                for number, rightful in self._rightful_owners().items():
                    is_in_place = (partition_unit(number) in self._running) == (
                        rightful.address == own.address
                    )
                    if not is_in_place and (number not in moving or moving[number].done()):
                        moving[number] = member.spawn(self._rebalance(number, rightful))
        finally:
            for task in moving.values():
                task.cancel()
            await asyncio.gather(*map(self._stop, list(self._running)))
            await asyncio.gather(*moving.values(), return_exceptions=True)  # they may still use the readers
            await self._process.subscriptions.close()
            if self._readers is not None:
                self._readers.close()

    async def reload(self) -> None:
        await super().reload()
        if self._access is not None:
            self._access.configure(self.loaded.config.access, guards(self.loaded.config))

    async def _copied_access(self) -> Access:
        users = CopiedUsers(RpcClient(self.member, BROKER))
        await users.renew()
        self.member.spawn(users.follow())
        access = new_access(self.loaded.config, users, LoopClock(), self._addresses)
        users.on_change = access.users_changed
        return access

    async def _rebalance(self, number: int, rightful: Presence) -> None:
        member, unit = self.member, partition_unit(number)
        if rightful.address == member.roster.own.address:
            if unit not in self._running and (epoch := await member.leases.take(unit)) is not None:
                await self._start(number, epoch)
                member.leases.start_serving(unit)
                _log.info("this node now runs %s", unit)
        elif unit in self._running and is_settled(rightful):
            await self._stop(unit)
            await member.leases.release(unit)
            _log.info("%s goes to %s", unit, rightful.node)

    async def _start(self, number: int, epoch: int) -> None:
        unit, url = partition_unit(number), self.loaded.config.postgres or ""
        if self._readers is None or self._readers.url != url:
            self._readers = Readers(url, is_shared=True)
        async with AsyncExitStack() as stack:
            async with self._opening:
                store = await self.open_database(unit, epoch, number + 1, self._readers)
            stack.push_async_callback(store.close)
            await stack.enter_async_context(
                partition.running(self._process, store, self.loaded.folder, self._opening)
            )
            self._running[unit] = stack.pop_all()

    def _rightful_owners(self) -> dict[int, Presence]:
        roster = self.member.roster
        able = [each for each in roster.live.values() if each.job == "routes" and not each.trouble]
        able.sort(key=lambda each: (each.node, each.address))
        holders = (
            roster.holder(partition_unit(each)) for each in range(self.member.nats.metadata.partitions)
        )
        placed = spread(
            {number: each.address if each else None for number, each in enumerate(holders)},
            [each.address for each in able],
        )
        return {number: roster.live[address] for number, address in placed.items()}

    async def _stop(self, unit: str) -> None:
        await self._running.pop(unit).aclose()
