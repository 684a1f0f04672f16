"""What the workers share."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Final

from msgspec import structs

from headrace.cluster.member import Member
from headrace.cluster.workers.database_probe import keep_probing
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.loop_clock import LoopClock
from headrace.core.settings import ConfigError
from headrace.server.listeners import Listeners
from headrace.server.parts import Parts
from headrace.server.reloading import preparing_reload
from headrace.storage.backend import Backend
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.postgres.readers import Readers
from headrace.wires.addresses import OFF
from headrace.wires.listener import ListenerConfig

LOOK_EVERY_S: Final = 0.1


class Worker:
    audits_reloads = False  # true for one kind of worker, so that a SIGHUP is audited once

    def __init__(
        self, member: Member, load: Callable[[], Loaded], addresses: dict[str, tuple[str, int]]
    ) -> None:
        """`addresses` are those of its front."""
        self.member = member
        self.loaded = load()
        self.folder = Path(self.loaded.config.data).resolve() / member.roster.own.job
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.is_done = asyncio.Event()  # its process then stops cleanly
        self._load = load
        self._addresses = addresses
        self._parts: Parts | None = None
        self._database_url = ""
        self._has_database = asyncio.Event()

    async def run(self) -> None:
        """Until it is cancelled."""
        raise NotImplementedError

    async def reload(self) -> None:
        """Raises `ConfigError`."""
        if self._parts is None:
            with preparing_reload():
                self.loaded = self._load()
        else:
            await self._parts.reload("signal" if self.audits_reloads else "")

    async def open_database(
        self, unit: str, epoch: int, shard: int = 0, readers: Readers | None = None
    ) -> PostgresBackend:
        await self._has_database.wait()
        return await PostgresBackend.open(
            self._database_url,
            unit,
            LoopClock(),
            self.member.on_failure,
            epoch=epoch,
            cluster=self.member.nats.metadata.id,
            folder=self.folder,
            shard=shard,
            readers=readers,
        )

    def new_parts(self, store: Backend, load: Callable[[], Loaded] | None = None) -> Parts:
        """With the config file as it is now, since the earlier owner may have reloaded its own.

        With `load`, the parts take their config from that instead.
        """
        with contextlib.suppress(ConfigError):
            self.loaded = self._load()
        listeners = Listeners(store.gate, _behind_a_front(self.loaded.config), self.loaded.folder)
        listeners.addresses = self._addresses
        parts = self._parts = Parts(load() if load else self.loaded, load or self._load, store, listeners)
        parts.data_folder = self.folder
        parts.reloaders.append(lambda new: listeners.prepare(_behind_a_front(new.config)))
        return parts

    def announce_logins(self, parts: Parts) -> None:
        """Keep the fronts told whether this process lets anyone do anything."""
        own = self.member.roster.own

        async def follow() -> None:
            while True:
                await asyncio.sleep(LOOK_EVERY_S)
                if own.is_open != parts.access.is_open:
                    own.is_open = parts.access.is_open
                    self.member.roster.announce()

        own.is_open = parts.access.is_open
        self.member.spawn(follow())

    def watch_database(self) -> None:
        """Only a database that has passed the probe is ever opened, whatever a reload names meanwhile."""

        def use(url: str) -> None:
            self._database_url = url
            self._has_database.set()

        self.member.spawn(keep_probing(self.member, lambda: self.loaded.config, use))


def _behind_a_front(config: Config) -> dict[str, ListenerConfig]:
    """Fronts end TLS, and another node's may have a wire that is off on this one."""
    return {
        wire: structs.replace(listener, tls=None, listen="0" if listener.listen == OFF else listener.listen)
        for wire, listener in config.listeners().items()
    }
