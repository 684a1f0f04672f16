"""Values that the home broker owns, such as the users, and the copies that other processes keep of them."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Final

from headrace.cluster.transport.rpc import Handler, RpcClient
from headrace.core.waiting import Broadcast

_CALL: Final = "shared values"
_WAIT_FOR_CHANGE_S: Final = 30
_WAIT_FOR_COPIES_S: Final = 5
_LOOK_AT_COPIES_EVERY_S: Final = 0.005


class SharedValues:
    def __init__(self, epoch: int) -> None:
        """Editions count up from the owner's `epoch`, so that they also rise from one owner to the next."""
        self.edition = epoch  # of the latest change
        self.handlers: dict[str, Handler] = {_CALL: self._when_changed}
        self._readers: dict[str, Callable[[], object]] = {}
        self._editions: dict[str, int] = {}
        self._in_force: dict[str, dict[str, int]] = {}  # the editions at each unit that has named itself
        self._changed = Broadcast()

    def share(self, name: str, read: Callable[[], object]) -> None:
        """`read` returns a copy, since the answer leaves only after the next commit."""
        self._readers[name], self._editions[name] = read, self.edition

    def changed(self, name: str) -> None:
        self._editions[name] = self.edition = self.edition + 1
        self._changed.wake_all()

    async def until_in_force(self, units: Sequence[str]) -> None:
        """Waits a few seconds at most, for these units to apply every change so far."""
        wanted = dict(self._editions)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_COPIES_S):
                for unit in units:
                    while any(at < wanted[name] for name, at in self._in_force.get(unit, {}).items()):
                        await asyncio.sleep(_LOOK_AT_COPIES_EVERY_S)

    async def _when_changed(self, known: dict[str, int], unit: str) -> dict[str, Any]:
        if unit:
            self._in_force.setdefault(unit, {}).update(known)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_CHANGE_S):
                while known.items() <= self._editions.items():
                    await self._changed.wait()
        outdated = (name for name, edition in known.items() if edition != self._editions[name])
        return {name: (self._editions[name], self._readers[name]()) for name in outdated}


class CopiedValues:
    def __init__(self, home: RpcClient, names: Sequence[str], unit: str = "") -> None:
        """With a `unit`, the home broker can wait until that unit has applied a change."""
        self._home = home
        self._unit = unit
        self._editions = dict.fromkeys(names, 0)

    async def changes(self) -> dict[str, Any]:
        """All values at first, and then the next that change. A call says that the last ones are in force."""
        answer: dict[str, Any] = {}
        while not answer:
            answer = await self._home.call_with_retry(_CALL, dict(self._editions), self._unit)
        self._editions |= {name: edition for name, (edition, _) in answer.items()}
        return {name: value for name, (_, value) in answer.items()}
