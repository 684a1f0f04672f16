"""Whether a node can reach what its roles need."""

import asyncio
from typing import Final

from nats import errors

from headrace.cluster.brokers.directory import Directory
from headrace.cluster.leases import BROKER, BROKER_UNITS, TWINS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.node.nats_checks import NatsChecks

_LOOK_EVERY_S: Final = 0.1
_PROBE_EVERY_S: Final = 1


class Health:
    def __init__(self, member: Member, nats_checks: NatsChecks, directory: Directory) -> None:
        self._directory = directory
        self._member = member
        self._nats_checks = nats_checks
        self._jetstream_trouble = "waiting for JetStream to make or open the streams; see the log"

    def trouble(self) -> str:
        """Empty if there is none."""
        member, roster = self._member, self._member.roster
        if not member.nats.client.is_connected:
            return "cannot reach NATS"
        if trouble := self._nats_checks.trouble or self._jetstream_trouble:
            return trouble
        roles = member.config.cluster.roles
        workers = roster.own_workers()
        for role in roles:
            if role not in workers or workers[role].trouble:
                return f"{role}: {workers[role].trouble if role in workers else 'starting'}"
        if node := next((each.node for each in roster.live.values() if roster.lacks_logins(each)), None):
            return f"{node} has no users, so it gets no clients from here; give every node the same config"
        needed = [*BROKER_UNITS[: self._directory.in_use], *([TWINS] if "twins" in roles else [])]
        if "routes" in roles:
            needed += map(partition_unit, range(member.nats.metadata.partitions))
        missing = [unit for unit in needed if roster.server_of(unit) is None]
        if missing:
            return f"no node runs {', '.join(missing)}"
        return "" if self._directory.brokers else f"waiting for {BROKER} to list the namespaces"

    async def watch(self) -> None:
        await asyncio.gather(self._keep_probing(), self._keep_reporting())

    async def _keep_probing(self) -> None:
        """Only a write shows that there is a quorum."""
        while True:
            try:
                await self._member.nats.bucket.put("probe", b"")
                self._jetstream_trouble = ""
            except errors.Error:
                self._jetstream_trouble = "JetStream takes no writes; most NATS servers must be up"
            await asyncio.sleep(_PROBE_EVERY_S)

    async def _keep_reporting(self) -> None:
        while True:
            self._member.report(self.trouble())
            await asyncio.sleep(_LOOK_EVERY_S)
