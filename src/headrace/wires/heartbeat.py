"""Keeps a quiet connection alive, and notices a dead one."""

from collections.abc import Callable
from typing import Final

from headrace.core.clock import Clock, Timer
from headrace.wires.link import Link

# Checks are counted, two in each interval, so that a stall of our own loop is not blamed on the peer.
_SILENT_CHECKS_MAX: Final = 4


class HeartbeatMonitor:
    def __init__(self, clock: Clock, link: Link, on_silence: Callable[[], None]) -> None:
        self.silent_checks = 0  # the session clears this at each read
        self._clock = clock
        self._link = link
        self._on_silence = on_silence
        self._beat = b""
        self._send_ms = 0
        self._expect_ms = 0
        self._bytes_sent = -1
        self._sending: Timer | None = None
        self._listening: Timer | None = None

    def start(self, beat: bytes, send_ms: int, expect_ms: int) -> None:
        """An interval of 0 turns that direction off. Two silent intervals end the connection."""
        self._beat = beat
        self._send_ms = send_ms
        self._expect_ms = expect_ms
        if send_ms:
            self._send()
        if expect_ms:
            self._listen()

    def stop(self) -> None:
        for timer in (self._sending, self._listening):
            if timer is not None:
                timer.cancel()

    def _send(self) -> None:
        link = self._link
        is_idle = link.bytes_sent == self._bytes_sent
        self._bytes_sent = link.bytes_sent
        if is_idle and not link.congested:
            link.send(self._beat)
            self._bytes_sent += len(self._beat)
        self._sending = self._clock.call_later(self._send_ms // 2, self._send)

    def _listen(self) -> None:
        self.silent_checks = 0 if self._link.reading_paused else self.silent_checks + 1
        if self.silent_checks > _SILENT_CHECKS_MAX:
            self._on_silence()
        else:
            self._listening = self._clock.call_later(self._expect_ms // 2, self._listen)
