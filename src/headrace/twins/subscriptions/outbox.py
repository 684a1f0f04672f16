"""One subscription's rows of the notification log, in order, and its dead letters.

Only the oldest notification can ever have been sent. From then on its extent is fixed, and its id is derived
from that extent, so that one id always means the same content.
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

# A subscriber that keeps up hears of each commit by itself. Once this many rows wait, they are joined.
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
    """What is stored of an outbox. It needs the rows from `first` to `last`, and those after `passed`."""

    passed: int = 0
    first: int = 0  # with `last`, the rows of the notification in flight; 0 if there is none
    last: int = 0
    latest_only: bool = False
    # Once the whole was refused, it is sent in parts: `count` items from `start`, out of `items`.
    start: int = 0
    count: int = 0
    items: int = 0


class SubscriptionOutbox:
    def __init__(
        self, key: str, log: NotificationLog, config: NotificationsConfig, place: OutboxCursor
    ) -> None:
        self.key = key
        self.place = place
        self.is_place_changed = False  # the caller stores it, and then sets this to False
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
            elif place.first <= row.position <= place.last:
                self._in_flight.append(row)
            elif row.position > place.passed:
                self._queued.append(row)
            else:
                log.release((row,))
                continue
            self.bytes += row.size
        if self._queued and not self._in_flight:  # a single row is sent without storing the place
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

    def fix_next(self) -> int:
        """Settle the next notification's extent, and return its bytes. It stays the next until `done`."""
        if not self._in_flight:
            count = self._count_to_join()
            self._start_flight(count, self.latest_only)
            self.is_place_changed |= count > 1 or self.latest_only
        return sum(row.size for row in self._in_flight)

    async def next(self) -> Notification:
        place, rows = self.place, await self.log.read(self._in_flight)
        data = _joined(rows, place.latest_only)
        if place.count:
            data = b",".join(_decode_raw(b"[%s]" % data)[place.start : place.start + place.count])
        name = rows[0].id
        if place.count or rows[0].audience != self.key:
            extent = f"{name} {self.key} {place.start} {place.count}"
            name = notification_id(uuid.uuid5(uuid.NAMESPACE_URL, extent))
        return Notification(name, rows[-1].at_ms, rows[0].reason, data)

    async def witness(self) -> Notification | None:
        """Another change that waits, and keeps its turn. It is chosen by chance, since any may be poison."""
        place, rows = self.place, await self.log.read(self._in_flight)
        items = _decode_raw(b"[%s]" % _joined(rows, place.latest_only))[place.start :]
        if (place.count or len(items)) == 1:
            del items[0]  # the suspect itself
        if self._queued and (not items or random.random() < 0.5):
            rows = await self.log.read([random.choice(self._queued)])
            items = _decode_raw(b"[%s]" % rows[0].data)
        if not items:
            return None
        name = notification_id(uuid.uuid4())
        return Notification(name, rows[-1].at_ms, rows[0].reason, bytes(random.choice(items)))

    def is_in_parts(self) -> bool:
        """Whether the next notification is a part, of several changes, of one that was refused."""
        return self.place.count > 1

    def split(self, refused: Notification) -> bool:
        """Go on with its first half, so that one change does not take others with it. False if it is one."""
        place, count = self.place, len(_decode_raw(b"[%s]" % refused.data))
        if count > 1:
            place.items, place.count = place.items or count, count // 2
            self.is_place_changed = True
        return count > 1

    def done(self, was_taken: bool) -> None:
        place = self.place
        self.is_place_changed = True
        place.start += place.count
        if place.start < place.items:
            place.count = min(2 * place.count if was_taken else 1, place.items - place.start)
        else:
            self._release(self._in_flight)
            self._in_flight, self.place = [], OutboxCursor(place.passed)

    def dead_letter(self, notification: Notification, refusal: str) -> None:
        row = self.log.append(
            (self.key,), notification.at_ms, notification.reason, notification.data, refusal
        )
        self.dead_letters.append(row)
        self.bytes += row.size

    def drop_dead_letter(self) -> None:
        """The oldest."""
        self._release([self.dead_letters.popleft()])

    async def redrive_dead_letter(self) -> bool:
        """The oldest. False if another took it first."""
        row = self.dead_letters[0]
        found = await self.log.read([row])
        if not self.dead_letters or self.dead_letters[0] is not row:
            return False
        self.append(self.log.append((self.key,), row.at_ms, row.reason, found[0].data))
        self.drop_dead_letter()
        return True

    def is_merge_due(self) -> bool:
        """Only if all rows have one reason, since the merged row goes to the end."""
        return self.latest_only and _MERGE_FROM <= len(self._queued) == self._count_to_join()

    async def merge(self) -> None:
        """It does nothing if what waits changes while it is read."""
        rows = list(self._queued)
        found = await self.log.read(rows)
        if self.is_merge_due() and rows == list(self._queued):
            self._queued = deque()
            self._pass(rows)
            data = _joined(found, latest_only=True)
            self.append(self.log.append((self.key,), rows[-1].at_ms, rows[0].reason, data))

    def drop_oldest(self) -> bool:
        """A dead letter, or else a row that is neither in flight nor the newest. False if there is none."""
        if self.dead_letters:
            self.drop_dead_letter()
            return True
        if self.waiting <= 2:
            return False
        self._pass([self._queued.popleft()])
        return True

    def rows(self) -> list[NotificationRow]:
        return [*self._in_flight, *self._queued, *self.dead_letters]

    def drop(self, positions: set[int]) -> None:
        """Rows that nobody needs, unless they are in flight."""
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
        self.place = OutboxCursor(rows[-1].position, rows[0].position, rows[-1].position, latest_only)

    def _pass(self, rows: list[NotificationRow]) -> None:
        self.place.passed, self.is_place_changed = rows[-1].position, True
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
