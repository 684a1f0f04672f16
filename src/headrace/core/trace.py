"""The steps that one message took. A message that nobody watches has no trace, and costs nothing."""

from collections.abc import Callable


class Trace:
    def __init__(self, record: Callable[[str, str, str], None]) -> None:
        self._record = record

    def step(self, place: str, outcome: str, detail: str = "") -> None:
        """For example `step("route live", "dropped", "filter: quality is BAD")`."""
        self._record(place, outcome, detail)
