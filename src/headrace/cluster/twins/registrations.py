"""Self-registration in a cluster: each shard's outbox tells the registry how its entities change."""

import asyncio
from typing import Final

import msgspec

from headrace.broker.namespace import Namespace
from headrace.cluster.leases import TWINS
from headrace.cluster.member import Member
from headrace.cluster.transport.outbox_relay import Inbox, Outbox
from headrace.cluster.transport.rpc import RETRY_GAP_S
from headrace.twins.federation.self_registration import Relocation, SelfRegistration, relocation_of
from headrace.twins.log.changes import Change
from headrace.twins.write.entities import Entities

_SERVICE: Final = "relocations from"

_decode: Final = msgspec.json.Decoder(Relocation).decode


class RelocationOutbox:
    """A shard's side."""

    def __init__(self, member: Member, unit: str, epoch: int, home: Namespace, entities: Entities) -> None:
        self._outbox = Outbox(home, "relocations", epoch)
        self._link = member.keep_open(TWINS, f"{_SERVICE} {unit}", self._outbox.connect)
        entities.listeners.append(self._changed)

    def stop(self) -> None:
        self._link.cancel()
        self._outbox.close()

    async def drain(self) -> None:
        end = self._outbox.end()
        while self._outbox.arrived_before < end:
            await asyncio.sleep(RETRY_GAP_S)

    def _changed(self, change: Change) -> None:
        if (relocation := relocation_of(change)) is not None:
            self._outbox.add(msgspec.json.encode(relocation))
            self._outbox.press_if_full()


def take_relocations(member: Member, units: list[str], home: Namespace, registrar: SelfRegistration) -> None:
    """The coordinator's side."""

    def register(rows: list[bytes]) -> None:
        for row in rows:
            registrar.follow(_decode(row))

    for unit in units:
        member.offer(TWINS, f"{_SERVICE} {unit}", Inbox(home, f"{_SERVICE} {unit}", register).accept)
