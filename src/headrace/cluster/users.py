"""The stored users are the home broker's. Other workers keep a copy, which follows each change."""

import contextlib
from collections.abc import Callable
from typing import Final

import msgspec

from headrace.access.config import User
from headrace.access.users import UserError
from headrace.cluster.member import Member
from headrace.cluster.transport.rpc import Handler, RpcClient, UnitUnavailable
from headrace.cluster.transport.shared_values import CopiedValues, SharedValues
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.server.access import RecordedUsers
from headrace.server.parts import Parts

_VALUE: Final = "users"
_UPGRADE_HASH: Final = "upgrade hash"


class SharedUsers(RecordedUsers):
    def __init__(self, parts: Parts, shared: SharedValues) -> None:
        super().__init__(parts.broker.namespace(DEFAULT_NAMESPACE).records)
        self.handlers: dict[str, Handler] = {_UPGRADE_HASH: self._upgrade_hash}
        self._parts = parts
        self._shared = shared
        shared.share(_VALUE, lambda: (dict(self.load()), list(parts.access.upgraded_hashes.items())))

    def put(self, name: str, record: bytes) -> None:
        super().put(name, record)
        self._shared.changed(_VALUE)

    def delete(self, name: str) -> None:
        super().delete(name)
        self._shared.changed(_VALUE)

    async def _upgrade_hash(self, *records: bytes) -> None:
        before, after = (msgspec.json.decode(each, type=User) for each in records)
        self._parts.access.upgrade_hash(before, after.password_hash or "")


class CopiedUsers:
    def __init__(self, home: RpcClient, unit: str = "") -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._home = home
        self._copy = CopiedValues(home, [_VALUE], unit)
        self._all: dict[str, bytes] = {}
        self.upgraded_hashes: dict[tuple[str, str], str] = {}

    def load(self) -> dict[str, bytes]:
        return self._all

    def put(self, name: str, record: bytes) -> None:
        self.delete(name)

    def delete(self, name: str) -> None:
        raise UserError("users are changed on the home broker")

    async def renew(self) -> None:
        """Waits for the first copy, or for the next."""
        self._all, upgraded = (await self._copy.changes())[_VALUE]
        self.upgraded_hashes |= {(user, earlier): later for (user, earlier), later in upgraded}
        self.on_change()

    async def follow(self) -> None:
        while True:
            await self.renew()


class BrokersUsers(CopiedUsers):
    """A device may never log in at the home broker, so the others ask it to replace an imported hash."""

    def __init__(self, member: Member, home: RpcClient, unit: str) -> None:
        super().__init__(home, unit)
        self._member = member

    def put(self, name: str, record: bytes) -> None:
        async def ask(before: bytes) -> None:
            with contextlib.suppress(UnitUnavailable):
                await self._home.call(_UPGRADE_HASH, before, record)

        self._member.spawn(ask(self._all[name]))
        super().put(name, record)
