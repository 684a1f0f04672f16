"""Taps and traces last only while their client keeps polling, so an abandoned page costs nothing."""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Annotated, Final, Generic, TypeVar

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementCall, View, shown
from headrace.core.clock import Clock, Timer
from headrace.wires.http.errors import HttpError

T = TypeVar("T")

LEASE_MS: Final = 30_000
_ITEMS_PER_ANSWER: Final = 1000


class Opened(View):
    id: str


class Polling(Input):
    after: Annotated[int, Meta(ge=0, description="The `next` of the last answer.")] = 0
    wait: Annotated[float, Meta(ge=0, le=20, description="Seconds to wait, if there is nothing new.")] = 0


class Polled(View, Generic[T]):
    """`missed` counts, since the start, what came too fast to be kept."""

    items: list[T]
    next: int
    missed: int


class WatchLeases(Generic[T]):
    def __init__(self, clock: Clock, noun: str, count_max: int, close: Callable[[T], None]) -> None:
        self._clock = clock
        self._noun = noun
        self._count_max = count_max
        self._close = close
        self._held: dict[str, tuple[T, str, Timer]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._held

    def open(self, call: ManagementCall, make: Callable[[], T], key: str = "") -> str:
        if len(self._held) >= self._count_max:
            raise HttpError(429, f"{self._count_max} {self._noun}s are open, which is the limit; end one")
        key = key or secrets.token_hex(8)
        self._hold(key, make(), call.principal.name)
        return key

    def renew(self, call: ManagementCall, key: str) -> T:
        if key not in self._held or self._held[key][1] != call.principal.name:
            lapse = f"one ends {LEASE_MS // 1000} s after it was last read"
            raise HttpError(404, f"there is no {self._noun} {shown(key)}; {lapse}")
        value, user, timer = self._held[key]
        timer.cancel()
        self._hold(key, value, user)
        return value

    def end(self, call: ManagementCall, key: str) -> None:
        self.renew(call, key)
        self._lapse(key)

    def _hold(self, key: str, value: T, user: str) -> None:
        self._held[key] = (value, user, self._clock.call_later(LEASE_MS, lambda: self._lapse(key)))

    def _lapse(self, key: str) -> None:
        value, _, timer = self._held.pop(key)
        timer.cancel()
        self._close(value)


class PollBuffer(Generic[T]):
    """Items wait until a poll has gone past them. When there are too many, the oldest go."""

    def __init__(self, count_max: int, bytes_max: int) -> None:
        self.missed = 0
        self._count_max = count_max
        self._bytes_max = bytes_max
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._first = 0
        self._grew = asyncio.Event()

    def add(self, item: T, size: int) -> None:
        self._items.append((item, size))
        self._bytes += size
        while len(self._items) > self._count_max or self._bytes > self._bytes_max:
            self._drop_oldest()
            self.missed += 1
        self._grew.set()

    async def poll(self, polling: Polling) -> Polled[T]:
        while self._items and self._first < polling.after:
            self._drop_oldest()
        if not self._items and polling.wait:
            self._grew.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._grew.wait(), polling.wait)
        items = [item for item, _ in islice(self._items, _ITEMS_PER_ANSWER)]
        return Polled(items, self._first + len(items), self.missed)

    def _drop_oldest(self) -> None:
        self._bytes -= self._items.popleft()[1]
        self._first += 1
