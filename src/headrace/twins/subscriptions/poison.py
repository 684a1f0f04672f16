"""Tells a poison notification, which makes an endpoint fail, from an outage, in which all of them fail.

One that keeps getting a server error is poison only if it still fails after the endpoint has accepted another
change, the *witness*. In an outage no witness gets through, so nothing is dead-lettered.
"""

from typing import Final

_FAILURES_BEFORE_WITNESS: Final = 2
_FAILURES_AFTER_WITNESS: Final = 3
_DOUBT_MAX: Final = 10


class PoisonDetector:
    def __init__(self) -> None:
        self.needs_witness = False
        self._failures = 0
        self._failures_since_witness: int | None = None
        self._doubt = 0  # suspects that got through after a witness: the endpoint is unsteady

    def failed(self) -> bool:
        """It got a server error. Returns whether it is poison."""
        self._failures += 1
        if self._failures_since_witness is None:
            self.needs_witness = self._failures >= _FAILURES_BEFORE_WITNESS
            return False
        self._failures_since_witness += 1
        return self._failures_since_witness >= _FAILURES_AFTER_WITNESS * (1 + self._doubt)

    def witness_was_taken(self) -> None:
        self._failures_since_witness = 0

    def clear(self, was_taken: bool) -> None:
        """The notification is done with, or failed in a way that says nothing about it."""
        if self._failures_since_witness is not None:
            self._doubt = min(self._doubt + 1, _DOUBT_MAX) if was_taken else self._doubt // 2
        self.needs_witness, self._failures, self._failures_since_witness = False, 0, None
