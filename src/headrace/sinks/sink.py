"""What all sinks share: one task, one thread for calls that block, back-off, and counters."""

import abc
import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from headrace.core.retry import BackOff
from headrace.core.stalls import BusyLink
from headrace.sinks.config import StreamConfig
from headrace.sinks.feed import SinkFeed
from headrace.sinks.record import SinkError, SinkRecord, Unwritable

log = logging.getLogger(__name__)

T = TypeVar("T")

DRAIN_S = 5.0
_RECORDS_PER_TURN = 100  # about a millisecond of work, which delays every client's request


class Sink(abc.ABC):
    """The constructor only checks the config, and raises `ValueError`. Nothing runs until `start`."""

    def __init__(self, config: StreamConfig) -> None:
        self.config = config
        self.delivered = 0  # records, since the start
        self.failures = 0  # attempts, since the start
        self.error: str | None = None  # why the latest attempt failed, if it did
        self.open_files: list[str] = []  # their records count as delivered once they close
        self.closes_ms: int | None = None  # when they do, unless they fill up first
        self.feed: SinkFeed
        self._failures_in_a_row = 0
        self._is_calling = False
        self._thread = ThreadPoolExecutor(1, "headrace-sink")
        self._task: asyncio.Task[None]

    def start(self, feed: SinkFeed) -> None:
        self.feed = feed
        self._task = asyncio.create_task(self._run())

    def busy(self) -> BusyLink | None:
        """Its progress, for the stall alarm. Records that wait in an open file do not count as stalled."""
        feed = self.feed
        if self.error is None and not self._is_calling and not feed.has_unread:
            return None
        progress = self.delivered, feed.dead_letters.count, feed.furthest
        grace_ms = self.config.batch_latency_ms if self.error is None else 0
        return BusyLink(self.config.name, progress, self.error, grace_ms)

    async def stop(self) -> None:
        """Deliver what waits, for a few seconds at most. The rest stays in the stream."""
        self.feed.stop(DRAIN_S)
        giving_up = asyncio.get_running_loop().call_later(DRAIN_S, self._interrupt)
        while not self._task.done() and not self.feed.gate.failed:
            await asyncio.wait([self._task], timeout=0.1)
        giving_up.cancel()
        self._task.cancel()  # after a failed commit it would wait for the disk for ever
        self._interrupt()
        self.feed.close()
        self._thread.submit(self._release)
        self._thread.shutdown(wait=False)

    @abc.abstractmethod
    async def _deliver(self) -> None:
        """Deliver until the feed ends. Whatever this raises is retried from the last commit."""

    def _interrupt(self) -> None:  # noqa: B027 (most calls end by themselves)
        """Cut short a call that is blocking the thread."""

    def _release(self) -> None:  # noqa: B027
        """The thread's last job."""

    async def _run(self) -> None:
        while True:
            try:
                return await self._deliver()
            except Exception as error:
                if not isinstance(error, OSError | SinkError) and str(error) != self.error:
                    log.exception("sink %s met an unexpected error", self.config.name)
                self.feed.rewind()
                if not await self._back_off(str(error)):
                    return None

    async def _in_thread(self, call: Callable[..., T], *arguments: object) -> T:
        self._is_calling = True
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)
        finally:
            self._is_calling = False

    async def _convert(
        self, batch: list[SinkRecord], convert: Callable[[SinkRecord], T]
    ) -> AsyncIterator[list[tuple[SinkRecord, T | Unwritable]]]:
        """In slices on the loop: in a thread, this much Python would make the loop wait for the GIL."""
        for start in range(0, len(batch), _RECORDS_PER_TURN):
            yield [(record, _attempt(convert, record)) for record in batch[start : start + _RECORDS_PER_TURN]]
            await asyncio.sleep(0)

    def _succeeded(self) -> None:
        if self.error is not None:
            log.info("sink %s is delivering again", self.config.name)
        self.error = None
        self._failures_in_a_row = 0

    async def _back_off(self, cause: str) -> bool:
        """Wait after a failure. Returns False if the sink is to stop instead of trying again."""
        if self.error is None:
            log.warning("sink %s is failing, and its records wait: %s", self.config.name, cause)
        self.error = cause
        self.failures += 1
        self._failures_in_a_row += 1
        if self.feed.stopping.is_set():
            return False
        delivery = self.config.delivery
        wait_ms = BackOff(2 * delivery.backoff_base_ms, delivery.backoff_max_ms).wait_ms(
            self._failures_in_a_row
        )
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.feed.stopping.wait(), wait_ms / 1000)
        return True


def _attempt(convert: Callable[[SinkRecord], T], record: SinkRecord) -> T | Unwritable:
    try:
        return convert(record)
    except Unwritable as error:
        return error
    except Exception as error:  # a bug of ours, which a retry would only hit again
        log.exception("record %d could not be converted", record.offset)
        return Unwritable(repr(error))
