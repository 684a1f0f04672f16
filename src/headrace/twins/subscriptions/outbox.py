"""The notifications that wait for one subscription, in order.

What is added is stored by the commit that holds its cause. Only the oldest notification can ever have
been sent, and from then on it is left as it is, so that one id always means the same content.
"""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final, Protocol

import msgspec

from headrace.core.gate import Gate
from headrace.twins.subscriptions.config import NotificationsConfig

# A subscriber that keeps up hears of each commit by itself. Once this many wait, they are joined.
_JOIN_FROM: Final = 4
_JOINED_MAX: Final = 1024
# A throttled subscription sends only the last state of each entity, so what waits is folded as it grows.
_FOLD_FROM: Final = 64
_UNLIMITED: Final = 1 << 62


@dataclass
class Notification:
    id: str
    at_ms: int
    reason: str  # the `triggerReason` of a registration notification
    data: bytes  # JSON objects, in the stored form, with commas between them
    position: int = 0  # given by the store

    def items(self) -> list[Any]:
        items: list[Any] = msgspec.json.decode(b"[%s]" % self.data)
        return items


class Backlogs(Protocol):
    """Waiting notifications, by the key of their subscription. Each change is part of the next commit."""

    def totals(self) -> dict[str, tuple[int, int]]:
        """How many wait under each key, and their bytes. Read once, at start-up."""

    def add(self, key: str, notification: Notification) -> None: ...

    def oldest(self, key: str, count_max: int, bytes_max: int, skip: int = 0) -> list[Notification]:
        """At least one, if any waits after the first `skip`."""

    def rewrite(self, notification: Notification) -> None: ...

    def remove(self, notifications: Iterable[Notification]) -> None: ...

    def clear(self, key: str) -> None: ...


class Outbox:
    def __init__(
        self, key: str, backlogs: Backlogs, gate: Gate, config: NotificationsConfig, stored: tuple[int, int]
    ) -> None:
        self.waiting, self.waiting_bytes = stored
        self.latest_only = False
        self.dropped = 0  # notifications, since the caller last set this to 0
        self._key = key
        self._backlogs = backlogs
        self._gate = gate
        self._config = config
        self._fresh: list[tuple[str, bytes]] = []
        self._oldest_is_fixed = self.waiting > 0

    def add(self, item: Any, reason: str = "") -> None:
        """The caller has `store` run before the next commit."""
        self._fresh.append((reason, msgspec.json.encode(item)))

    def store(self) -> None:
        fresh, self._fresh = self._fresh, []
        start = size = 0
        for end, (reason, item) in enumerate(fresh, 1):
            size += len(item)
            if end == len(fresh) or fresh[end][0] != reason or size >= self._config.batch_bytes_max:
                self._append(reason, b",".join(item for _, item in fresh[start:end]))
                start, size = end, 0
        if self.latest_only and self.waiting >= _FOLD_FROM:
            self._join(self._backlogs.oldest(self._key, _UNLIMITED, _UNLIMITED, int(self._oldest_is_fixed)))
        while self.waiting_bytes > self._config.backlog_bytes_max and self.waiting > 2:
            self._remove(self._backlogs.oldest(self._key, 1, 0, skip=1))
            self.dropped += 1

    def next(self) -> Notification:
        """The one to send, once what this changes is on disk. It stays the next until `done`."""
        if self._oldest_is_fixed or (self.waiting < _JOIN_FROM and not self.latest_only):
            count_max, bytes_max = 1, 0
        elif self.latest_only:
            count_max = bytes_max = _UNLIMITED
        else:
            count_max, bytes_max = _JOINED_MAX, self._config.batch_bytes_max
        self._oldest_is_fixed, was_fixed = True, self._oldest_is_fixed
        oldest = self._backlogs.oldest(self._key, count_max, bytes_max)
        return oldest[0] if was_fixed else self._join(oldest)

    def done(self, notification: Notification) -> None:
        self._remove([notification])
        self._oldest_is_fixed = False

    def clear(self) -> None:
        self._fresh.clear()
        self._backlogs.clear(self._key)
        self.waiting = self.waiting_bytes = 0

    def _append(self, reason: str, data: bytes) -> None:
        notification_id = f"urn:ngsi-ld:Notification:{uuid.uuid4()}"
        self._backlogs.add(self._key, Notification(notification_id, self._gate.clock.now_ms(), reason, data))
        self.waiting += 1
        self.waiting_bytes += len(data)

    def _join(self, notifications: list[Notification]) -> Notification:
        first = notifications[0]
        count = next(
            (at for at, n in enumerate(notifications) if n.reason != first.reason), len(notifications)
        )
        if count == 1 and not self.latest_only:
            return first
        parts = notifications[:count]
        joined = Notification(first.id, parts[-1].at_ms, first.reason, b",".join(n.data for n in parts))
        if self.latest_only:
            latest = {item["id"]: item for item in joined.items()}
            joined.data = msgspec.json.encode(list(latest.values()))[1:-1]
        joined.position = first.position
        self._backlogs.rewrite(joined)
        self.waiting_bytes += len(joined.data) - len(first.data)
        self._remove(parts[1:])
        return joined

    def _remove(self, notifications: list[Notification]) -> None:
        self._backlogs.remove(notifications)
        self.waiting -= len(notifications)
        self.waiting_bytes -= sum(len(notification.data) for notification in notifications)
