"""An interruptible sleep on a `Clock`."""

import asyncio

from headrace.core.clock import Clock


class Pause:
    """A sleep that can be cut short."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._over = asyncio.Event()

    async def sleep(self, delay_ms: int) -> None:
        self._over.clear()
        timer = self._clock.call_later(delay_ms, self._over.set)
        try:
            await self._over.wait()
        finally:
            timer.cancel()

    def interrupt(self) -> None:
        self._over.set()
