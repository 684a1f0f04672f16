"""Periods in which a route could not receive messages. They do not count as silence of its sources."""

from typing import Final

from headrace.routes.persistence.state import KeyedState

_KEY: Final = ""
_OUTAGES_MAX: Final = 64


class Outages:
    def __init__(self, table: KeyedState[list[int]], silent_ms: int, store_every_ms: int) -> None:
        self._table = table
        self._silent_ms = silent_ms
        self._store_every_ms = store_every_ms
        self._spans: list[tuple[int, int]] = []  # the end and the length of each, oldest first
        self._listened_ms = 0  # when the route was last known to run
        self._stored_ms = 0

    def load(self) -> None:
        row = self._table.get(_KEY)
        if row is not None:
            self._listened_ms = self._stored_ms = row[0]
            self._spans = list(zip(row[1::2], row[2::2], strict=True))

    def forget_after(self, now_ms: int) -> None:
        """Drops the outages that lie in the future, after the clock was set back."""
        if now_ms < self._listened_ms:
            self._spans = [span for span in self._spans if span[0] <= now_ms]
            self._listened_ms = now_ms
            self._store()

    def due_ms(self, heard_ms: int) -> int:
        """When a source that was last heard at `heard_ms` will have been silent for too long."""
        due_ms = heard_ms + self._silent_ms
        for end_ms, length_ms in self._spans:
            if end_ms > heard_ms and end_ms - length_ms < due_ms:
                # A client with back-off may take as long to reconnect as the outage lasted.
                reconnected_ms = end_ms + min(length_ms, self._silent_ms)
                due_ms = max(due_ms + min(length_ms, end_ms - heard_ms), reconnected_ms)
        return due_ms

    def add(self, since_ms: int | None, until_ms: int) -> None:
        """Records an outage. With `since_ms` None, it began when the route was last known to run."""
        spans, count = self._spans, len(self._spans)
        since_ms = self._listened_ms if since_ms is None else since_ms
        if until_ms <= since_ms:
            return
        while spans and spans[-1][0] >= since_ms:
            end_ms, length_ms = spans.pop()
            since_ms, until_ms = min(since_ms, end_ms - length_ms), max(until_ms, end_ms)
        spans.append((until_ms, until_ms - since_ms))
        self._listened_ms = max(self._listened_ms, until_ms)
        is_new = len(spans) != count
        if len(spans) > _OUTAGES_MAX:  # merge the two that are closest, at the later one's time
            index = min(range(_OUTAGES_MAX), key=lambda at: spans[at + 1][0] - spans[at][0])
            spans[index : index + 2] = [(spans[index + 1][0], spans[index][1] + spans[index + 1][1])]
        if is_new and len(self._table):
            self._store()

    def pass_time(self, now_ms: int, is_waiting: bool) -> None:
        """Call it after raising the silence alarms due by `now_ms`.

        `is_waiting` says that others may follow.
        """
        self._listened_ms = max(self._listened_ms, now_ms)
        while self._spans and self.due_ms(self._spans[0][0]) <= now_ms:
            del self._spans[0]
        if is_waiting and self._listened_ms - self._stored_ms >= self._store_every_ms:
            self._store()

    def _store(self) -> None:
        self._stored_ms = self._listened_ms
        self._table.put(_KEY, [self._listened_ms, *[number for span in self._spans for number in span]])
