"""One owner for each unit of work: each broker, the twins, and each partition of the routes.

A lease is a key in JetStream, with the owner's address and epoch. Timing only decides when a unit moves.
What keeps an earlier owner from writing is its store, which refuses it once a later one has opened it.
"""

import secrets
import time
from collections.abc import Callable

import msgspec

from headrace.cluster.roster import Roster
from headrace.config.cluster import BROKERS_MAX
from headrace.storage.errors import Superseded
from headrace.storage.jetstream.connection import Nats

BROKER = "broker"
TWINS = "twins"

HOME_BROKER = 0
# By number: each broker's unit, and the job of the workers that may run it.
BROKER_UNITS = (BROKER, *(f"{BROKER}/{number}" for number in range(1, BROKERS_MAX)))
BROKER_JOBS = ("wires", *(f"wires{number}" for number in range(1, BROKERS_MAX)))


def partition_unit(number: int) -> str:
    return f"routes/{number}"


class _Lease(msgspec.Struct):
    holder: str = ""
    epoch: int = 0
    token: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))  # tells our write from another's


class Leases:
    def __init__(self, nats: Nats, roster: Roster, on_failure: Callable[[Exception], None]) -> None:
        self._nats = nats
        self._roster = roster
        self._own = roster.own
        self._on_failure = on_failure
        roster.listeners.append(self._check_still_held)

    async def take(self, unit: str) -> int | None:
        """Returns the epoch, or None while another process has it."""
        if self._roster.holder(unit) is not None:
            return None
        earlier, revision = await self._read(unit)
        if earlier.holder not in ("", self._own.address) and not self._roster.is_gone(earlier.holder):
            return None
        # The clock keeps epochs rising when NATS has lost its last writes, or is restored from a backup.
        epoch = max(earlier.epoch + 1, time.time_ns() // 1_000_000)
        if not await self._write(unit, _Lease(self._own.address, epoch), revision):
            return None
        self._own.leases[unit] = epoch
        self._roster.announce()
        return epoch

    async def confirm(self, unit: str) -> None:
        """Checks the lease again after opening a store that has no epochs. Raises `Superseded`."""
        if (await self._read(unit))[0].holder != self._own.address:
            raise Superseded(f"another node has taken over {unit}")

    def start_serving(self, unit: str) -> None:
        self._own.serving.append(unit)
        self._roster.announce()

    async def release(self, unit: str) -> None:
        self._own.serving.remove(unit)
        del self._own.leases[unit]
        lease, revision = await self._read(unit)
        if lease.holder == self._own.address:
            await self._write(unit, _Lease("", lease.epoch), revision)
        self._roster.announce()

    async def _read(self, unit: str) -> tuple[_Lease, int]:
        value, revision = await self._nats.value(f"lease.{unit}")
        return _Lease() if value is None else msgspec.json.decode(value, type=_Lease), revision

    async def _write(self, unit: str, lease: _Lease, revision: int) -> bool:
        return await self._nats.replace(f"lease.{unit}", msgspec.json.encode(lease), revision) is not None

    def _check_still_held(self) -> None:
        for unit, epoch in self._own.leases.items():
            holder = self._roster.holder(unit)
            if holder is not None and holder.leases[unit] > epoch:
                self._on_failure(Superseded(f"{holder.node} has taken over {unit}"))
