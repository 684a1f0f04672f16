"""Tells the operator how far a migration has come."""

import logging
import time

_log = logging.getLogger(__name__)

_REPORT_EVERY_S = 2.0


class Progress:
    def __init__(self, step: str) -> None:
        self._step = step
        self._reported_at = time.monotonic()

    def report(self, done: int, total: int) -> None:
        """Call it as often as you like. It logs a line every few seconds."""
        if total and time.monotonic() - self._reported_at >= _REPORT_EVERY_S:
            self._reported_at = time.monotonic()
            _log.info("upgrading the store: %s, %d%% done", self._step, 100 * done // total)
