"""Sends one subscription's notifications, one at a time and in order.

Each subscription has its own task, and only while something waits, so no endpoint holds up another.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final

from headrace.core.gate import Gate
from headrace.core.settings import duration_ms
from headrace.core.waiting import on_disk
from headrace.twins.documents import Document, Documents
from headrace.twins.errors import NgsiError
from headrace.twins.outbound import Rejected, Unreachable
from headrace.twins.pause import Pause, back_off_ms
from headrace.twins.subscriptions.config import NotificationsConfig
from headrace.twins.subscriptions.outbox import Backlogs, Notification, Outbox
from headrace.twins.subscriptions.subscription import PrincipalOf, Subscription
from headrace.twins.times import format_instant

_log = logging.getLogger(__name__)

_DOCUMENT_KIND: Final = "delivery"


Send = Callable[[Subscription, Notification], Awaitable[None]]


@dataclass
class Tally:
    """Counts are of notifications, however many attempts each took."""

    sent: int = 0
    failed: int = 0
    dropped_backlog_full: int = 0
    dropped_rejected: int = 0
    last_attempt_ms: int | None = None
    last_success_ms: int | None = None
    last_failure_ms: int | None = None
    failure: str | None = None  # why the last attempt failed, if it did
    failing_id: str | None = None
    last_failure: str | None = None  # stays after a success

    def members(self) -> Document:
        """5.2.14.2"""
        if self.last_attempt_ms is None:
            return {}
        members: Document = {"status": "ok" if self.failure is None else "failed", "timesSent": self.sent}
        if self.failed:
            members["timesFailed"] = self.failed
        moments = {
            "lastNotification": self.last_attempt_ms,
            "lastSuccess": self.last_success_ms,
            "lastFailure": self.last_failure_ms,
        }
        return members | {name: format_instant(ms * 1000) for name, ms in moments.items() if ms is not None}


class Courier:
    """What all deliveries share."""

    def __init__(
        self,
        config: NotificationsConfig,
        gate: Gate,
        backlogs: Backlogs,
        documents: Documents,
        principal_of: PrincipalOf,
    ) -> None:
        self.principal_of = principal_of
        self.config = config
        self.gate = gate
        self.backlogs = backlogs
        self.documents = documents
        self.on_queued: Callable[[Subscription, Any], None] | None = None
        self.on_attempt: Callable[[Subscription, Notification, str | None], None] | None = None
        # Since the start: sent, failed (attempts), and the two kinds of drop, backlog_full and rejected.
        self.totals: Counter[str] = Counter()
        self._stored = backlogs.totals()
        self._tallies = {key: Tally(**fields) for _, key, fields in documents.all(_DOCUMENT_KIND)}

    def open(self, subscription: Subscription, send: Send) -> "Delivery":
        key = subscription.key
        outbox = Outbox(key, self.backlogs, self.gate, self.config, self._stored.pop(key, (0, 0)))
        return Delivery(self, subscription, send, outbox, self._tallies.pop(key, Tally()))


class Delivery:
    def __init__(
        self, courier: Courier, subscription: Subscription, send: Send, outbox: Outbox, tally: Tally
    ) -> None:
        self.subscription = subscription
        self.outbox = outbox
        self.tally = tally
        self._courier = courier
        self._gate = courier.gate
        self._clock = courier.gate.clock
        self._send = send
        self._task: asyncio.Task[None] | None = None
        self._pause: Pause | None = None
        self._failures = 0
        self._attempted_at: int | None = None
        self._closed = False
        self.follow(subscription)

    def follow(self, subscription: Subscription) -> None:
        """The subscription changed. Its endpoint may have been mended, so a retry waits no longer."""
        self.subscription = subscription
        self.outbox.latest_only = subscription.throttling_ms > 0
        self._failures = 0
        if self._pause is not None:
            self._pause.interrupt()
        self._start()

    def add(self, item: Any, reason: str = "") -> None:
        self.outbox.add(item, reason)
        self._gate.before_commit(self._store_added)
        if self._courier.on_queued is not None:
            self._courier.on_queued(self.subscription, item)

    def stop(self) -> None:
        """What still waits is sent after the next start."""
        self._closed = True
        if self._task is not None:
            self._task.cancel()

    def discard(self) -> None:
        self.stop()
        self.outbox.clear()
        self._courier.documents.delete(_DOCUMENT_KIND, "", self.subscription.key)

    def _store_added(self) -> None:
        self.outbox.store()
        if self.outbox.dropped:
            if not self.tally.dropped_backlog_full:
                _log.warning(
                    "subscription %s: its backlog is full; dropping the oldest", self.subscription.id
                )
            self.tally.dropped_backlog_full += self.outbox.dropped
            self._courier.totals["backlog_full"] += self.outbox.dropped
            self.outbox.dropped = 0
            self._store_tally()
        self._start()

    def _store_tally(self) -> None:
        self._courier.documents.put(_DOCUMENT_KIND, "", self.subscription.key, vars(self.tally))

    def _has_work(self) -> bool:
        return (
            self.outbox.waiting > 0 and not self._closed and self.subscription.is_live(self._clock.now_ms())
        )

    def _start(self) -> None:
        if self._task is None and self._has_work():
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self._has_work():
                if (wait_ms := self._wait_ms()) > 0:
                    self._pause = self._pause or Pause(self._clock)
                    await self._pause.sleep(wait_ms)
                else:
                    notification = self.outbox.next()
                    await on_disk(self._gate)
                    await self._attempt(notification)
        except Exception as error:  # only the store can fail here
            self._gate.fail(error)
        finally:
            self._task = None

    def _wait_ms(self) -> int:
        if self._attempted_at is None:
            return 0
        gap_ms = self.subscription.throttling_ms
        if self._failures:
            config = self._courier.config
            retry_ms = back_off_ms(
                self._failures, duration_ms(config.retry_first), duration_ms(config.retry_longest)
            )
            gap_ms = max(gap_ms, retry_ms, self.subscription.endpoint.cooldown_ms)
        return self._attempted_at + gap_ms - self._clock.monotonic_ms()

    async def _attempt(self, notification: Notification) -> None:
        started_ms = self._clock.now_ms()
        failure, finished = None, True
        try:
            await self._send(self.subscription, notification)
        except (Unreachable, NgsiError) as error:
            failure, finished = str(error), False
        except Rejected as error:
            failure = str(error)
        except Exception:  # trying again would block all that waits behind it
            _log.exception("subscription %s: cannot build a notification", self.subscription.id)
            failure = "the notification could not be built"
        self._attempted_at = self._clock.monotonic_ms()
        self._failures = 0 if finished else self._failures + 1
        self._count(notification, started_ms, failure, finished)
        if finished:
            self.outbox.done(notification)

    def _count(
        self, notification: Notification, started_ms: int, failure: str | None, finished: bool
    ) -> None:
        tally, totals = self.tally, self._courier.totals
        totals["sent" if failure is None else "failed"] += 1
        if notification.id != tally.failing_id:
            tally.sent += 1
            tally.failed += failure is not None
        if failure is None:
            tally.last_success_ms = started_ms
        else:
            if failure != tally.failure:
                _log.warning("subscription %s: cannot notify: %s", self.subscription.id, failure)
            tally.last_failure_ms, tally.last_failure = started_ms, failure
            tally.dropped_rejected += finished
            totals["rejected"] += finished
        tally.last_attempt_ms, tally.failure = started_ms, failure
        tally.failing_id = None if finished else notification.id
        self._store_tally()
        if self._courier.on_attempt is not None:
            self._courier.on_attempt(self.subscription, notification, failure)
