"""Who is in the cluster, learnt from the announcements that every process repeats.

Silence is measured in a process's own announcements coming back, not in seconds, so one that was frozen
or cut off does not take the others for dead.
"""

import asyncio
import math
import os
from collections.abc import Callable
from typing import Any, Final

import msgspec
from nats.aio.msg import Msg

from headrace.cluster.transport.channel import Endpoint

_BEAT_S: Final = 0.5
_GONE_KEPT_MAX: Final = 1000
_ENDED_TOLD_MAX: Final = 8


class Presence(msgspec.Struct):
    address: str
    node: str
    job: str  # "front", or a role
    front: str = ""  # the address of its node's front
    leases: dict[str, int] = {}  # the epoch of each unit that it holds
    serving: list[str] = []  # those of them that have started
    trouble: str = "starting"  # what it needs, and cannot reach
    about: dict[str, Any] = {}  # for operators
    is_open: bool = False  # it has no users, and so lets anyone do anything
    ended: list[str] = []  # a front's last workers that it saw end
    pid: int = 0
    busy: list[str] = []  # a front's workers that it sees computing, and so count as heard
    leaving: bool = False

    def offering(self) -> tuple[object, ...]:
        return self.leases, self.serving, self.is_open


class Roster:
    def __init__(self, endpoint: Endpoint, node: str, job: str, lease_s: float) -> None:
        self.own = Presence(endpoint.address, node, job, pid=os.getpid())
        self.live: dict[str, Presence] = {}
        self.gone: dict[str, Presence] = {}
        self.listeners: list[Callable[[], None]] = []
        self.beats = 0
        self._endpoint = endpoint
        self._subject = f"{endpoint.nats.name}.presence"
        self._beats_per_lease = math.ceil(lease_s / _BEAT_S)
        self._heard_at: dict[str, int] = {}
        self._beat_sent = False
        self._needs_logins = False

    async def run(self) -> None:
        await self._endpoint.nats.client.subscribe(self._subject, cb=self._receive)
        while True:
            self._beat_sent = True
            self.announce()
            await asyncio.sleep(_BEAT_S)

    def announce(self) -> None:
        self._endpoint.publish(self._subject, msgspec.json.encode(self.own))

    def worker_ended(self, role: str) -> None:
        """Every later announcement repeats the exit, so that no process waits for that worker's lease."""
        if (worker := self.own_workers().get(role)) is not None:
            self.own.ended = [*self.own.ended, worker.address][-_ENDED_TOLD_MAX:]
            self.announce()

    def own_workers(self) -> dict[str, Presence]:
        """A front's live workers, by role."""
        return {
            each.job: each
            for each in self.live.values()
            if each.front == self.own.address and each.address != self.own.address
        }

    def is_gone(self, address: str) -> bool:
        """An unknown address counts as alive for one lease, unless its front saw it exit."""
        if address in self.live:
            return False
        has_ended = any(address in each.ended for each in self.live.values())
        return has_ended or address in self.gone or self.beats > self._beats_per_lease

    def holder(self, unit: str) -> Presence | None:
        claimants = [each for each in self.live.values() if unit in each.leases]
        return max(claimants, key=lambda each: each.leases[unit], default=None)

    def server_of(self, unit: str) -> str | None:
        holder = self.holder(unit)
        if holder is None or unit not in holder.serving or self.lacks_logins(holder):
            return None
        return holder.address

    def need_logins(self, needed: bool) -> None:
        """A front whose config has users passes no client to a process whose config has none."""
        self._needs_logins = needed
        self._changed()

    def lacks_logins(self, presence: Presence) -> bool:
        return self._needs_logins and presence.is_open

    async def _receive(self, message: Msg) -> None:
        presence = msgspec.json.decode(message.data, type=Presence)
        address, earlier = presence.address, self.live.get(presence.address)
        if presence.leaving:
            self._drop(presence)
            return
        for ended in self.live.keys() & presence.ended:
            self._drop(self.live[ended])
        self.live[address], self._heard_at[address] = presence, self.beats
        for worker in self.live.keys() & presence.busy:
            self._heard_at[worker] = self.beats
        if address == self.own.address and self._beat_sent:
            self._count_beat()
        if earlier is None:
            self.gone.pop(address, None)
            self.announce()  # so that a newcomer knows everyone at once
        if earlier is None or earlier.offering() != presence.offering():
            self._changed()

    def _count_beat(self) -> None:
        self._beat_sent = False
        self.beats += 1
        for address, heard_at in list(self._heard_at.items()):
            if self.beats - heard_at > self._beats_per_lease:
                self._drop(self.live[address])

    def _drop(self, presence: Presence) -> None:
        self.gone[presence.address] = presence
        self.live.pop(presence.address, None)
        self._heard_at.pop(presence.address, None)
        if len(self.gone) > _GONE_KEPT_MAX:
            del self.gone[next(iter(self.gone))]
        self._endpoint.close_where(lambda channel: channel.peer == presence.address)
        self._changed()

    def _changed(self) -> None:
        for listener in list(self.listeners):
            listener()
