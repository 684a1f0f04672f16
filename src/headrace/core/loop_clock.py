"""The real clock, on the running event loop."""

import asyncio
from collections.abc import Callable
from time import monotonic_ns, time_ns

from mypy_extensions import mypyc_attr

from headrace.core.clock import Timer


@mypyc_attr(allow_interpreted_subclasses=True)
class LoopClock:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def now_ms(self) -> int:
        return time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        return monotonic_ns() // 1_000_000

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._loop.call_soon(callback)

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer:
        return self._loop.call_later(delay_ms / 1000, callback)
