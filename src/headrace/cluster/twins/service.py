"""A shard's side of the calls to it. Each answer leaves once all that it tells of is committed."""

import asyncio
from collections.abc import Sequence
from typing import Any, Final

from headrace.cluster.transport.rpc import Handler
from headrace.cluster.twins.callers import CallerDecoder
from headrace.core.errors import Unavailable
from headrace.twins.model.errors import DamagedRow, NgsiError
from headrace.twins.tenants import Tenants

CALL: Final = "shard"

# What came of a call. After the last two, it was not begun.
ANSWERED, REFUSED, DAMAGED, UNAVAILABLE, LACKS_CONTEXT, MOVING = range(6)

_DRAIN_S_MAX: Final = 1


class ShardService:
    def __init__(self, tenants: Tenants, callers: CallerDecoder) -> None:
        self.handlers: dict[str, Handler] = {}
        self._tenants = tenants
        self._callers = callers
        self._under_way: set[asyncio.Task[Any]] = set()
        self._is_moving = False

    async def answer(
        self, name: str, arguments: Sequence[Any], caller: list[Any] | None, definitions: dict[str, bytes]
    ) -> tuple[int, Any]:
        if self._is_moving:
            return MOVING, None
        task = asyncio.current_task()
        assert task is not None
        self._under_way.add(task)
        try:
            if caller is None:
                return ANSWERED, await self.handlers[name](*arguments)
            if (decoded := self._callers.decode(caller, definitions)) is None:
                return LACKS_CONTEXT, None
            call, contexts = decoded
            with self._tenants.permitting(call.tenant):
                return ANSWERED, await self.handlers[name](call, *arguments, *contexts)
        except NgsiError as error:
            return REFUSED, [error.name, error.detail]
        except DamagedRow as error:
            return DAMAGED, str(error)
        except Unavailable as error:
            return UNAVAILABLE, str(error)
        finally:
            self._under_way.discard(task)

    async def drain(self) -> None:
        """New calls are sent on to the next owner, and those under way get a moment to end."""
        self._is_moving = True
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=_DRAIN_S_MAX)
        for task in self._under_way:
            task.cancel()
