"""Tells a poison notification, which makes an endpoint fail, from an outage, in which all of them fail.

A notification that keeps getting a server error is poison only if it still fails after the endpoint has
accepted another change, the *probe*. In an outage no probe gets through, so nothing is dead-lettered.
"""

from typing import Final

_FAILURES_BEFORE_PROBE: Final = 2
_FAILURES_AFTER_PROBE: Final = 3
_FALSE_ALARMS_MAX: Final = 10


class PoisonDetector:
    def __init__(self) -> None:
        self.needs_probe = False
        self._failures = 0
        self._failures_since_probe: int | None = None
        self._false_alarms = 0  # notifications that got through after a probe; each raises the threshold

    def failed(self) -> bool:
        """Records a server error. Returns whether the notification is poison."""
        self._failures += 1
        if self._failures_since_probe is None:
            self.needs_probe = self._failures >= _FAILURES_BEFORE_PROBE
            return False
        self._failures_since_probe += 1
        return self._failures_since_probe >= _FAILURES_AFTER_PROBE * (1 + self._false_alarms)

    def probe_succeeded(self) -> None:
        self._failures_since_probe = 0

    def clear(self, was_accepted: bool) -> None:
        """The notification is done with, or failed in a way that says nothing about it."""
        if self._failures_since_probe is not None:
            self._false_alarms = (
                min(self._false_alarms + 1, _FALSE_ALARMS_MAX) if was_accepted else self._false_alarms // 2
            )
        self.needs_probe, self._failures, self._failures_since_probe = False, 0, None
