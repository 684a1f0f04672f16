"""One process's place in the cluster."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Final

from headrace.cluster.leases import Leases
from headrace.cluster.roster import Roster
from headrace.cluster.transport.channel import Channel, Endpoint
from headrace.config.schema import Config
from headrace.core.loop_monitor import LOOP_MONITOR
from headrace.server.resources import resident_bytes
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats

FRONT: Final = "front"

_REOPEN_GAP_S: Final = 0.05


class Member:
    def __init__(
        self, config: Config, job: str, on_failure: Callable[[Exception], None], front: str = ""
    ) -> None:
        """A worker names the address of its `front`."""
        self.config = config
        self.on_failure = on_failure
        self.nats = Nats(config.cluster.name)
        self.endpoint = Endpoint(self.nats)
        self.roster = Roster(self.endpoint, config.cluster.node_name(), job, config.cluster.lease_secs)
        self.roster.own.front = front or self.endpoint.address
        self.leases = Leases(self.nats, self.roster, on_failure)
        self._tasks: set[asyncio.Task[None]] = set()

    async def connect(self) -> None:
        """Waits for as long as NATS takes, as does `join`."""
        own = self.roster.own
        await self.nats.connect(self.config.nats_urls(), f"headrace {own.node} {own.job}")

    async def join(self) -> None:
        cluster = self.config.cluster
        await self.nats.set_up(cluster.replicas, cluster.partitions, cluster.brokers)
        for work in (self.endpoint.run(), self.roster.run(), self._keep_measuring()):
            self.spawn(work)

    async def leave(self) -> None:
        """Announces a clean stop, so that others can take its leases at once."""
        self.endpoint.close_where(lambda _: True)
        self.roster.own.leaving = True
        self.roster.announce()
        await self.endpoint.flush()
        for task in self._tasks:
            task.cancel()

    def report(self, trouble: str) -> None:
        if trouble != self.roster.own.trouble:
            self.roster.own.trouble = trouble
            self.roster.announce()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` in the background. If it raises, the process has failed."""

        def check(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.on_failure(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(check)
        return task

    def offer(self, unit: str, service: str, accept: Callable[[Channel], object]) -> None:
        self.endpoint.services[f"{unit} {service}"] = accept

    def withdraw(self, unit: str, prefix: str = "", but: str = "") -> None:
        """Stop offering a unit's services, or those that start with `prefix`, and close their channels."""
        names = {name for name in self.endpoint.services if name.startswith(f"{unit} {prefix}")}
        names.discard(f"{unit} {but}")
        for name in names:
            del self.endpoint.services[name]
        self.endpoint.close_where(lambda channel: channel.service in names)

    def keep_open(self, unit: str, service: str, on_open: Callable[[Channel], None]) -> asyncio.Task[None]:
        """Have a channel to whoever serves `unit`, and a new one whenever that closes or the unit moves."""
        return self.spawn(self._keep_open(unit, service, on_open))

    async def _keep_measuring(self) -> None:
        started_s = time.monotonic()
        while not self.nats.client.is_closed:
            self.roster.own.about |= {
                "uptime_seconds": round(time.monotonic() - started_s),
                "memory_bytes": resident_bytes(),
                "cpu_seconds_total": time.process_time(),
                "longest_turns": LOOP_MONITOR.longest(),
                "long_turn_counts": dict(LOOP_MONITOR.counts),
            }
            await asyncio.sleep(1)
        # The client reconnects after anything but a server's error, such as a login that was withdrawn.
        raise StoreError(f"NATS has ended the connection: {self.nats.client.last_error}")

    async def _keep_open(self, unit: str, service: str, on_open: Callable[[Channel], None]) -> None:
        news = asyncio.Event()
        channel: Channel | None = None
        self.roster.listeners.append(news.set)
        try:
            while True:
                news.clear()
                server = self.roster.server_of(unit)
                if channel is not None and (channel.closed or channel.peer != server):
                    channel.close()
                    channel = None
                    await asyncio.sleep(_REOPEN_GAP_S)
                    continue
                if channel is None and server is not None:
                    channel = self.endpoint.open(server, f"{unit} {service}")
                    channel.on_closed.append(news.set)
                    on_open(channel)
                await news.wait()
        finally:
            self.roster.listeners.remove(news.set)
            if channel is not None:
                channel.close()
