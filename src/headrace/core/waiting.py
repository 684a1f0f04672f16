"""Lets coroutines wait for callbacks."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from headrace.core.gate import Gate

T = TypeVar("T")


class Broadcast(asyncio.Event):
    """An event that does not stay set."""

    def wake_all(self) -> None:
        self.set()
        self.clear()


def called_back(start: Callable[[Callable[[T], None]], object]) -> asyncio.Future[T]:
    """Gives `start` a callback, whose argument is the result. A call after a cancellation is ignored."""
    result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    start(lambda value: None if result.done() else result.set_result(value))
    return result


async def on_disk(gate: Gate) -> None:
    """Return once everything changed so far is on disk. After a failed commit it never returns."""
    if gate.latest <= gate.synced and not gate.failed:
        return
    done = asyncio.get_running_loop().create_future()
    gate.hold(lambda: None if done.done() else done.set_result(None))
    await done
