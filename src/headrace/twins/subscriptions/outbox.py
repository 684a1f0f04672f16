"""One subscription's rows of the notification log, in order, and its dead letters.

Only the oldest notification is ever in flight. Its range of rows is sealed before it is first sent, and its
id is derived from that range, so that one id always means the same content.
"""

import random
import uuid
from collections import deque
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Final

import msgspec

from headrace.twins.subscriptions.config import NotificationsConfig
from headrace.twins.subscriptions.notification_log import (
    NotificationLog,
    NotificationRow,
    StoredRow,
    notification_id,
)

# The reason of a row that a batch request made in one of several shards. It is never sent.
BATCH_PART: Final = "batch part"

# A subscriber that keeps up gets a notification for each commit. Once this many rows wait, they are joined.
_JOIN_FROM: Final = 4
_JOINED_MAX: Final = 1024
# A throttled subscription sends only the last state of each entity, so what waits is merged as it grows.
_MERGE_FROM: Final = 64

_decode_raw: Final = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass
class Notification:
    id: str
    at_ms: int
    reason: str  # the `triggerReason` of a registration notification
    data: bytes  # JSON objects, in the stored form, with commas between them

    def items(self) -> list[Any]:
        items: list[Any] = msgspec.json.decode(b"[%s]" % self.data)
        return [item for item in items if "erased" not in item]

    def is_erased(self) -> bool:
        """Whether it has only the tombstones that an erasure leaves."""
        return b'"erased":true' in self.data and not self.items()


@dataclass
class OutboxCursor:
    """An outbox's stored position. It still needs the rows `first` to `last`, and those after `passed`."""

    passed: int = 0
    first: int = 0  # with `last`, the rows of the notification in flight; 0 if there is none
    last: int = 0
    latest_only: bool = False
    # A refused notification is sent again in parts: `count` items from `start`, out of `items`.
    start: int = 0
    count: int = 0
    items: int = 0


class SubscriptionOutbox:
    def __init__(
        self, key: str, log: NotificationLog, config: NotificationsConfig, cursor: OutboxCursor
    ) -> None:
        self.key = key
        self.cursor = cursor
        self.is_cursor_changed = False  # the caller stores it, and then sets this to False
        self.latest_only = False
        self.bytes = 0  # of all its rows, dead letters too
        self.dead_letters: deque[NotificationRow] = deque()
        self.log = log
        self._config = config
        self._in_flight: list[NotificationRow] = []
        self._queued: deque[NotificationRow] = deque()
        for row in log.claim(key):
            if row.is_dead_letter:
                self.dead_letters.append(row)
            elif cursor.first <= row.position <= cursor.last:
                self._in_flight.append(row)
            elif row.position > cursor.passed:
                self._queued.append(row)
            else:
                log.release((row,))
                continue
            self.bytes += row.size
        if self._queued and not self._in_flight:  # a single row is sent without storing the cursor
            self._start_flight(1, latest_only=False)

    @property
    def waiting(self) -> int:
        return len(self._queued) + bool(self._in_flight)

    def upcoming(self, count: int) -> list[NotificationRow]:
        """The first rows of those that wait."""
        return list(islice(chain(self._in_flight, self._queued), count))

    def append(self, row: NotificationRow) -> None:
        self._queued.append(row)
        self.bytes += row.size

    def seal_next(self) -> int:
        """Fixes the next notification's rows, and returns their size. It stays the next until `done`."""
        if not self._in_flight:
            count = self._count_to_join()
            self._start_flight(count, self.latest_only)
            self.is_cursor_changed |= count > 1 or self.latest_only
        return sum(row.size for row in self._in_flight)

    async def next(self) -> Notification:
        cursor, rows = self.cursor, await self.log.read(self._in_flight)
        data = _joined(rows, cursor.latest_only)
        if cursor.count:
            data = b",".join(_decode_raw(b"[%s]" % data)[cursor.start : cursor.start + cursor.count])
        name = rows[0].id
        if cursor.count or rows[0].audience != self.key:
            extent = f"{name} {self.key} {cursor.start} {cursor.count}"
            name = notification_id(uuid.uuid5(uuid.NAMESPACE_URL, extent))
        return Notification(name, rows[-1].at_ms, rows[0].reason, data)

    async def probe(self) -> Notification | None:
        """Another queued change, to test the endpoint with. It is picked at random, since any may be poison.

        It stays queued, and is sent again in its turn.
        """
        cursor, rows = self.cursor, await self.log.read(self._in_flight)
        items = _decode_raw(b"[%s]" % _joined(rows, cursor.latest_only))[cursor.start :]
        if (cursor.count or len(items)) == 1:
            del items[0]  # the failing change itself
        if self._queued and (not items or random.random() < 0.5):
            rows = await self.log.read([random.choice(self._queued)])
            items = _decode_raw(b"[%s]" % rows[0].data)
        if not items:
            return None
        name = notification_id(uuid.uuid4())
        return Notification(name, rows[-1].at_ms, rows[0].reason, bytes(random.choice(items)))

    def is_in_parts(self) -> bool:
        """Whether the next notification is part of a refused one, and still has several changes."""
        return self.cursor.count > 1

    def split(self, refused: Notification) -> bool:
        """Continues with the first half of a refused notification, to isolate the bad change.

        Returns False if it has only one change.
        """
        cursor, count = self.cursor, len(_decode_raw(b"[%s]" % refused.data))
        if count > 1:
            cursor.items, cursor.count = cursor.items or count, count // 2
            self.is_cursor_changed = True
        return count > 1

    def done(self, was_accepted: bool) -> None:
        cursor = self.cursor
        self.is_cursor_changed = True
        cursor.start += cursor.count
        if cursor.start < cursor.items:
            cursor.count = min(2 * cursor.count if was_accepted else 1, cursor.items - cursor.start)
        else:
            self._release(self._in_flight)
            self._in_flight, self.cursor = [], OutboxCursor(cursor.passed)

    def dead_letter(self, notification: Notification, refusal: str) -> None:
        row = self.log.append(
            (self.key,), notification.at_ms, notification.reason, notification.data, refusal
        )
        self.dead_letters.append(row)
        self.bytes += row.size

    def drop_dead_letter(self) -> None:
        """Drops the oldest dead letter."""
        self._release([self.dead_letters.popleft()])

    async def redrive_dead_letter(self) -> bool:
        """Queues the oldest dead letter again. Returns False if another task took it first."""
        row = self.dead_letters[0]
        found = await self.log.read([row])
        if not self.dead_letters or self.dead_letters[0] is not row:
            return False
        self.append(self.log.append((self.key,), row.at_ms, row.reason, found[0].data))
        self.drop_dead_letter()
        return True

    def is_merge_due(self) -> bool:
        """Whether to merge the queued rows. All must have one reason, or merging would reorder them."""
        return self.latest_only and _MERGE_FROM <= len(self._queued) == self._count_to_join()

    async def merge(self) -> None:
        """Merges the queued rows into one, with each entity's last state, unless they change while being
        read.
        """
        rows = list(self._queued)
        found = await self.log.read(rows)
        if self.is_merge_due() and rows == list(self._queued):
            self._queued = deque()
            self._skip(rows)
            data = _joined(found, latest_only=True)
            self.append(self.log.append((self.key,), rows[-1].at_ms, rows[0].reason, data))

    def drop_oldest(self) -> bool:
        """Drops a dead letter, or else a row that is neither in flight nor the newest. False if there is
        none.
        """
        if self.dead_letters:
            self.drop_dead_letter()
            return True
        if self.waiting <= 2:
            return False
        self._skip([self._queued.popleft()])
        return True

    def rows(self) -> list[NotificationRow]:
        return [*self._in_flight, *self._queued, *self.dead_letters]

    def drop(self, positions: set[int]) -> None:
        """Drops the rows at these positions, unless they are in flight."""
        self._release([row for row in (*self._queued, *self.dead_letters) if row.position in positions])
        self._queued = deque(row for row in self._queued if row.position not in positions)
        self.dead_letters = deque(row for row in self.dead_letters if row.position not in positions)

    def clear(self) -> None:
        self._release(self.rows())
        self._in_flight, self._queued, self.dead_letters = [], deque(), deque()

    def _count_to_join(self) -> int:
        first, count, size = self._queued[0], 0, 0
        keeps_up = len(self._queued) < _JOIN_FROM
        for row in self._queued:
            size += row.size
            is_full = count == _JOINED_MAX or (count > 0 and size > self._config.batch_bytes_max)
            is_apart = is_full or (keeps_up and row.at_ms != first.at_ms)
            if row.reason != first.reason or (is_apart and not self.latest_only):
                break
            count += 1
        return count

    def _start_flight(self, count: int, latest_only: bool) -> None:
        rows = self._in_flight = [self._queued.popleft() for _ in range(count)]
        self.cursor = OutboxCursor(rows[-1].position, rows[0].position, rows[-1].position, latest_only)

    def _skip(self, rows: list[NotificationRow]) -> None:
        self.cursor.passed, self.is_cursor_changed = rows[-1].position, True
        self._release(rows)

    def _release(self, rows: list[NotificationRow]) -> None:
        self.bytes -= sum(row.size for row in rows)
        self.log.release(rows)


def _joined(rows: list[StoredRow], latest_only: bool) -> bytes:
    data = b",".join(row.data for row in rows)
    if not latest_only:
        return data
    latest = {item["id"]: item for item in msgspec.json.decode(b"[%s]" % data)}
    return msgspec.json.encode(list(latest.values()))[1:-1]
