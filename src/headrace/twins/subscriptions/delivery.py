"""Sends one subscription's notifications, one at a time and in order.

Each subscription has its own task, and only while something waits, so no endpoint holds up another.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

import msgspec

from headrace.core.gate import Action
from headrace.core.pause import Pause
from headrace.core.stalls import BusyLink
from headrace.core.waiting import on_disk
from headrace.twins.model.errors import NgsiError
from headrace.twins.outbound import Rejected, ServerError, Unreachable
from headrace.twins.subscriptions.outbox import Notification, SubscriptionOutbox
from headrace.twins.subscriptions.poison import PoisonDetector
from headrace.twins.subscriptions.status import DeliveryStats, DeliveryStatus
from headrace.twins.subscriptions.subscription import Subscription

if TYPE_CHECKING:
    from headrace.twins.subscriptions.delivery_context import DeliveryContext

_log = logging.getLogger(__name__)

DOCUMENT_KIND: Final = "delivery"

_DEAD_LETTERS_PER_COMMIT: Final = 64

Send = Callable[[Subscription, Notification], Awaitable[None]]


class Withheld(Exception):
    """The subscription's owner has lost the right to read what waited, so it is dropped."""


class SubscriptionDelivery:
    def __init__(
        self,
        delivery_context: "DeliveryContext",
        subscription: Subscription,
        send: Send,
        outbox: SubscriptionOutbox,
        stats: DeliveryStats,
    ) -> None:
        self.subscription = subscription
        self.outbox = outbox
        self.stats = stats
        self.is_due = False  # whether it is in the delivery context's queue of woken deliveries
        self._delivery_context = delivery_context
        self._gate = delivery_context.gate
        self._clock = delivery_context.gate.clock
        self._send = send
        self._task: asyncio.Task[None] | None = None
        self._merging: asyncio.Task[None] | None = None
        self._is_merge_scheduled = False
        self._pause: Pause | None = None
        self._failures = 0
        self._retry_ms = 0
        self._poison_detector = PoisonDetector()
        self._answers = 0  # attempts that the endpoint accepted, or rejected for good
        self._attempted_at: int | None = None
        self._closed = False
        self.follow(subscription)

    def follow(self, subscription: Subscription) -> None:
        """Takes the updated subscription. Its endpoint may have been fixed, so any back-off ends."""
        self.subscription = subscription
        self.outbox.latest_only = subscription.throttling_ms > 0
        self._failures = 0
        self._poison_detector = PoisonDetector()
        if self._pause is not None:
            self._pause.interrupt()
        if self.outbox.waiting:
            self._delivery_context.wake(self)

    def add(self, item: Any, reason: str = "") -> None:
        self._delivery_context.add(item, (self,), reason)

    def add_dead_letter(self, item: Any, cause: str) -> None:
        _log.warning("subscription %s: a change is a dead letter, since %s", self.subscription.id, cause)
        self.outbox.dead_letter(Notification("", self._clock.now_ms(), "", msgspec.json.encode(item)), cause)
        self._delivery_context.wake(self)  # dead letters count towards the bounds

    def process_backlog(self) -> None:
        """Keep the backlog within its bound, store what that changed, and start sending."""
        if self._closed:
            return
        if self.outbox.is_merge_due() and not self._is_merge_scheduled:
            self._is_merge_scheduled = True
            self._gate.prepare_commit(self._start_merge)  # no rows are added until that commit
        is_changed, bytes_max = False, self._delivery_context.config.backlog_bytes_max
        while not self._is_merge_scheduled and self.outbox.bytes > bytes_max and self.drop_oldest():
            is_changed = True
        if is_changed or self.outbox.is_cursor_changed:
            self._store()
        if self._task is None and self._has_work():
            self._delivery_context.running.add(self)
            self._task = asyncio.create_task(self._run())

    def drop_oldest(self) -> bool:
        if self._closed or not self.outbox.drop_oldest():
            return False
        if not self.stats.dropped_backlog_full:
            _log.warning("subscription %s: its backlog is full; dropping the oldest", self.subscription.id)
        self.stats.dropped_backlog_full += 1
        self._delivery_context.totals["backlog_full"] += 1
        return True

    async def take_dead_letters(self, send_again: bool) -> int:
        """Redrives or drops the dead letters, and returns how many.

        It takes only those that exist at the start, since one may be rejected again at once.
        """
        taken, waiting = 0, len(self.outbox.dead_letters)
        while taken < waiting and self.outbox.dead_letters and not self._closed:
            if not send_again:
                self.outbox.drop_dead_letter()
            elif not await self.outbox.redrive_dead_letter():
                continue
            self._delivery_context.wake(self)
            taken += 1
            if taken % _DEAD_LETTERS_PER_COMMIT == 0:
                await on_disk(self._gate)
        return taken

    def status(self) -> DeliveryStatus:
        return DeliveryStatus(self.stats, self.outbox.waiting, len(self.outbox.dead_letters))

    def dead_letter_times(self, count: int) -> list[int]:
        return [row.at_ms for row in islice(self.outbox.dead_letters, count)]

    def busy(self) -> BusyLink:
        subscription = self.subscription
        name = f"{subscription.id} in {subscription.namespace}"
        return BusyLink(name, self._answers, self.stats.failure, subscription.throttling_ms)

    def stop(self) -> None:
        """What still waits is sent after the next start."""
        self._closed = True
        self._delivery_context.running.discard(self)
        if self._task is not None:
            self._task.cancel()

    def discard(self) -> None:
        self.stop()
        self.outbox.clear()
        self._delivery_context.deliveries.discard(self)
        self._delivery_context.documents.delete(DOCUMENT_KIND, "", self.subscription.key)

    def _start_merge(self, commit: Action) -> None:
        self._merging = asyncio.create_task(self._merge(commit))

    async def _merge(self, commit: Action) -> None:
        try:
            await self.outbox.merge()
            self._is_merge_scheduled = False
            self.process_backlog()
            commit()
        except Exception as error:
            self._gate.fail(error)

    def _store(self) -> None:
        self.outbox.is_cursor_changed = False
        document = vars(self.stats) | {"place": vars(self.outbox.cursor)}
        self._delivery_context.documents.put(DOCUMENT_KIND, "", self.subscription.key, document)

    def _has_work(self) -> bool:
        return (
            self.outbox.waiting > 0 and not self._closed and self.subscription.is_live(self._clock.now_ms())
        )

    async def _run(self) -> None:
        try:
            while self._has_work():
                if (wait_ms := self._wait_ms()) > 0:
                    self._pause = self._pause or Pause(self._clock)
                    await self._pause.sleep(wait_ms)
                    continue
                if self.outbox.latest_only and (collect := self._delivery_context.before_throttled):
                    await collect(self.subscription)
                    if not self._has_work():
                        break
                size = self.outbox.seal_next()
                if self.outbox.is_cursor_changed:
                    self._store()
                await on_disk(self._gate)
                await self._delivery_context.wait_for_send_slot(size)
                if self._poison_detector.needs_probe:
                    await self._send_probe()
                else:
                    await self._attempt(await self.outbox.next())
        except Exception as error:  # only the store can fail here
            self._gate.fail(error)
        finally:
            self._task = None
            self._delivery_context.running.discard(self)

    def _wait_ms(self) -> int:
        if self._attempted_at is None:
            return 0
        gap_ms = self.subscription.throttling_ms
        if self._failures:
            # The probe is sent at once, so that an outage cannot end between the failure and the probe.
            retry_ms = 0 if self._poison_detector.needs_probe else self._retry_ms
            gap_ms = max(gap_ms, retry_ms, self.subscription.endpoint.cooldown_ms)
        return self._attempted_at + gap_ms - self._clock.monotonic_ms()

    async def _try_send(self, notification: Notification) -> Exception | None:
        """Sends the notification. Returns the error, or None on success."""
        try:
            await self._send(self.subscription, notification)
        except (Unreachable, NgsiError, Rejected, Withheld) as error:
            return error
        except Exception:  # trying again would block all that waits behind it
            _log.exception("subscription %s: cannot build a notification", self.subscription.id)
            return Rejected("the notification could not be built")
        finally:
            self._attempted_at = self._clock.monotonic_ms()
        return None

    async def _send_probe(self) -> None:
        poison_detector = self._poison_detector
        poison_detector.needs_probe = False
        probe = await self.outbox.probe()
        if probe is None:
            return
        await on_disk(self._gate)  # its row may be newer than the last commit
        if await self._try_send(probe) is None:
            poison_detector.probe_succeeded()
            self._failures = 0

    async def _attempt(self, notification: Notification) -> None:
        started_ms, outbox = self._clock.now_ms(), self.outbox
        if notification.is_erased():
            self._poison_detector.clear(was_accepted=False)
            self._failures = 0
            outbox.done(was_accepted=True)
            self._store()
            return
        erasures = self._delivery_context.log.erasures
        failure = await self._try_send(notification)
        if failure is not None and erasures != self._delivery_context.log.erasures:
            return  # an erasure ran during the send, and a dead letter would store the erased data again
        if isinstance(failure, ServerError) and (outbox.is_in_parts() or self._poison_detector.failed()):
            failure = Rejected(str(failure))
        if not isinstance(failure, ServerError):
            self._poison_detector.clear(was_accepted=failure is None)
        is_outage = isinstance(failure, Unreachable | NgsiError)
        self._failures = self._failures + 1 if is_outage else 0
        self._retry_ms = self._delivery_context.back_off.wait_ms(self._failures)
        self._answers += not is_outage
        self._count(notification, started_ms, None if failure is None else str(failure), not is_outage)
        if isinstance(failure, Rejected):
            if not outbox.split(notification):
                outbox.dead_letter(notification, str(failure))
                outbox.done(was_accepted=False)
                self._delivery_context.wake(self)  # dead letters count towards the bounds
        elif not is_outage:
            self.stats.dropped_rejected += failure is not None
            self._delivery_context.totals["withheld"] += failure is not None
            outbox.done(was_accepted=True)
        self._store()

    def _count(
        self, notification: Notification, started_ms: int, failure: str | None, finished: bool
    ) -> None:
        stats, totals = self.stats, self._delivery_context.totals
        totals["sent" if failure is None else "failed"] += 1
        if notification.id != stats.failing_id:
            stats.sent += 1
            stats.failed += failure is not None
        if failure is None:
            stats.last_success_ms = started_ms
        else:
            if failure != stats.failure:
                _log.warning("subscription %s: cannot notify: %s", self.subscription.id, failure)
            stats.last_failure_ms, stats.last_failure = started_ms, failure
        stats.last_attempt_ms, stats.failure = started_ms, failure
        stats.failing_id = None if finished else notification.id
        if self._delivery_context.on_attempt is not None:
            self._delivery_context.on_attempt(self.subscription, notification, failure)
