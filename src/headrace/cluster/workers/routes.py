"""The worker that runs its share of the routes' partitions. All such workers deal them out alike."""

import asyncio
import logging
import time
from typing import Final

from headrace.cluster.leases import partition_unit
from headrace.cluster.roster import Presence
from headrace.cluster.routes.partition import Partition
from headrace.cluster.traces import StepReports
from headrace.cluster.workers.base import LOOK_EVERY_S, Worker
from headrace.storage.backend import Backend

_log = logging.getLogger(__name__)

_SETTLED_AFTER_S: Final = 3  # a worker that keeps failing at once is handed nothing that is running


class RoutesWorker(Worker):
    async def run(self) -> None:
        member, started_s = self.member, time.monotonic()
        self._running: dict[str, tuple[Partition, Backend]] = {}
        self._steps = StepReports(member)
        self.watch_database()
        try:
            while True:
                await asyncio.sleep(LOOK_EVERY_S)
                member.roster.own.about["settled"] = time.monotonic() - started_s > _SETTLED_AFTER_S
                await asyncio.gather(*map(self._rebalance, range(member.nats.metadata.partitions)))
        finally:
            await asyncio.gather(*map(self._stop, list(self._running)))

    async def _rebalance(self, number: int) -> None:
        member, unit, rightful = self.member, partition_unit(number), self._rightful_owner(number)
        if rightful is None:
            return
        if rightful.address == member.roster.own.address:
            if unit not in self._running and (epoch := await member.leases.take(unit)) is not None:
                store = await self.open_database(unit, epoch)
                self._running[unit] = (Partition(member, unit, store, self.loaded.folder, self._steps), store)
                member.leases.start_serving(unit)
                _log.info("this node now runs %s", unit)
        elif unit in self._running and rightful.about.get("settled"):
            await self._stop(unit)
            await member.leases.release(unit)
            _log.info("%s goes to %s", unit, rightful.node)

    def _rightful_owner(self, number: int) -> Presence | None:
        able = [
            each for each in self.member.roster.live.values() if each.job == "routes" and not each.trouble
        ]
        able.sort(key=lambda each: (each.node, each.address))
        return able[number % len(able)] if able else None

    async def _stop(self, unit: str) -> None:
        partition, store = self._running.pop(unit)
        partition.stop()
        await store.close()
