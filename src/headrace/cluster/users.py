"""The stored users are the broker's. The twins' process keeps a copy, which follows each change."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from typing import Any, Final

from headrace.access.users import UserError
from headrace.broker.persistence.journal_writer import Records
from headrace.cluster.transport.rpc import Handler, RpcClient
from headrace.server.access import RecordedUsers

_WAIT_FOR_CHANGE_S: Final = 30


class SharedUsers(RecordedUsers):
    def __init__(self, records: Records) -> None:
        super().__init__(records)
        self.handlers: dict[str, Handler] = {"users": self._when_changed}
        self._edition = secrets.token_hex(8)
        self._changed = asyncio.Event()

    def put(self, name: str, record: bytes) -> None:
        super().put(name, record)
        self._announce()

    def delete(self, name: str) -> None:
        super().delete(name)
        self._announce()

    def _announce(self) -> None:
        self._edition = secrets.token_hex(8)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _when_changed(self, known: str) -> Any:
        if known == self._edition:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _WAIT_FOR_CHANGE_S)
        return None if known == self._edition else (self._edition, dict(self.load()))


class CopiedUsers:
    def __init__(self, broker: RpcClient) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._broker = broker
        self._edition = ""
        self._all: dict[str, bytes] = {}

    def load(self) -> dict[str, bytes]:
        return self._all

    def put(self, name: str, record: bytes) -> None:
        self.delete(name)

    def delete(self, name: str) -> None:
        raise UserError("users are changed on the broker")

    async def renew(self) -> None:
        """Waits for the first copy, or for the next."""
        answer = None
        while answer is None:
            answer = await self._broker.call_with_retry("users", self._edition)
        self._edition, self._all = answer
        self.on_change()

    async def follow(self) -> None:
        while True:
            await self.renew()
