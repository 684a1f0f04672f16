"""What a driver is, and where it puts what it reads. Drivers run in a process of their own."""

import asyncio
import math
import secrets
from collections.abc import Callable
from itertools import islice
from typing import Final, NoReturn, Protocol

from headrace.core.reading import BAD, GOOD, STALE
from headrace.sources import frames
from headrace.sources.config import SourceSettings
from headrace.sources.signal_updates import SignalUpdates, timestamp

_MESSAGES_PER_BATCH: Final = 200  # the server takes a batch in one turn of its loop
_FAULTS_SHOWN_MAX: Final = 100


class LinkDown(Exception):
    """The device cannot be read. The text says why."""


class WriteFailed(Exception):
    """The device refused a set-point."""


class Driver(Protocol):
    async def run(self) -> NoReturn:
        """Connect, and read until that fails with `LinkDown`. It is called again after a wait."""

    def mark_stale(self, cause: str) -> None:
        """Put out a STALE reading for each signal that has not had one since its last value."""

    async def write(self, signal_id: str, value: object) -> None:
        """Raises `ValueError` if the signal cannot hold the value, and else `WriteFailed` or `LinkDown`."""

    def close(self) -> None: ...


class DriverOutput:
    """One source's readings and status, on their way to the server."""

    def __init__(self, config: SourceSettings, state: dict[str, bytes], writer: asyncio.StreamWriter) -> None:
        self.state = state  # what was committed with the readings so far
        self.changed_state: Callable[[], dict[str, bytes]] = dict  # called as each batch is made
        self.signals = 0
        self.missed = 0
        self.failures_in_a_row = 0
        self._config = config
        self._writer = writer
        self._updates = SignalUpdates(
            config.device or config.name, config.kind, config.name, secrets.token_hex()
        )
        self._messages: list[tuple[str, bytes]] = []
        self._faults: dict[str, str] = {}
        self._is_connected = False
        self._error: str | None = None
        self._status: frames.Status | None = None

    def add(
        self,
        signal_id: str,
        value: object,
        time_us: int,
        quality: str = GOOD,
        cause: str | None = None,
        unit: str | None = None,
    ) -> None:
        if isinstance(value, float) and not math.isfinite(value):
            value, quality, cause = None, BAD, f"the value is {value}"
        if self._faults and quality != STALE:
            self._faults.pop(signal_id, None)
        sample = {"value": value, "quality": quality, "sourceTs": timestamp(time_us)}
        if cause is not None:
            sample["qualityRaw"] = cause
        self._messages.append(self._updates.next(signal_id, sample, unit))
        if len(self._messages) >= _MESSAGES_PER_BATCH:
            self._cut_batch()

    def fault(self, signal_id: str, time_us: int, cause: str) -> None:
        """Reports a signal that cannot be read. That gives one BAD reading, however long it lasts."""
        if self._faults.get(signal_id) != cause:
            self.add(signal_id, None, time_us, BAD, cause)
            self._faults[signal_id] = cause

    def connected(self) -> None:
        self._is_connected, self._error, self.failures_in_a_row = True, None, 0

    def disconnected(self, cause: str) -> None:
        self._is_connected, self._error = False, cause
        self.failures_in_a_row += 1
        self._faults.clear()

    async def send(self) -> None:
        """Sends what is pending. It waits while the server applies back-pressure."""
        self._cut_batch()
        faults = dict(islice(self._faults.items(), _FAULTS_SHOWN_MAX))
        status = frames.Status(
            self._config.name,
            self._is_connected,
            self._error,
            self.signals,
            self.missed,
            len(self._faults),
            faults,
        )
        if status != self._status:
            self._status = status
            frames.send(self._writer, status)
        await self._writer.drain()

    def _cut_batch(self) -> None:
        changes = self.changed_state()
        if self._messages or changes:
            self.state.update(changes)
            frames.send(
                self._writer,
                frames.ReadingBatch(self._config.name, self._config.namespace, self._messages, changes),
            )
            self._messages = []
