"""One owner for each unit of work: the broker, the twins, and each partition of the routes.

A lease is a key in JetStream, and its revision is the owner's epoch. Timing only decides when a unit moves.
What keeps an earlier owner from writing is its store, which refuses it once a later one has opened it.
"""

import secrets
from collections.abc import Callable

from headrace.cluster.roster import Roster
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.log import Superseded

BROKER = "broker"
TWINS = "twins"


def partition_unit(number: int) -> str:
    return f"routes/{number}"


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
        value, revision = await self._nats.value(_key(unit))
        holder = (value or b"").decode().partition(" ")[0]
        if holder and holder != self._own.address and not self._roster.is_gone(holder):
            return None
        epoch = await self._nats.replace(_key(unit), _claim(self._own.address), revision)
        if epoch is not None:
            self._own.leases[unit] = epoch
            self._roster.announce()
        return epoch

    def start_serving(self, unit: str) -> None:
        self._own.serving.append(unit)
        self._roster.announce()

    async def release(self, unit: str) -> None:
        self._own.serving.remove(unit)
        await self._nats.replace(_key(unit), _claim(""), self._own.leases.pop(unit))
        self._roster.announce()

    def _check_still_held(self) -> None:
        for unit, epoch in self._own.leases.items():
            holder = self._roster.holder(unit)
            if holder is not None and holder.leases[unit] > epoch:
                self._on_failure(Superseded(f"{holder.node} has taken over {unit}"))


def _key(unit: str) -> str:
    return f"lease.{unit}"


def _claim(address: str) -> bytes:
    return f"{address} {secrets.token_hex(8)}".encode()
