"""What all deliveries share: the notification log, its size limit, and time slices on the event loop.

A change joins the log in the commit that holds it. The work for each subscription that follows from it is
done a slice at a time, so that a change with many subscribers holds up nobody else.
"""

import asyncio
import heapq
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from headrace.core.gate import Gate
from headrace.core.retry import BackOff
from headrace.core.settings import duration_ms
from headrace.core.stalls import BusyLink
from headrace.twins.documents import Documents
from headrace.twins.subscriptions.config import NotificationsConfig
from headrace.twins.subscriptions.delivery import DOCUMENT_KIND, Send, SubscriptionDelivery
from headrace.twins.subscriptions.notification_log import NotificationLog, NotificationStore
from headrace.twins.subscriptions.outbox import Notification, OutboxCursor, SubscriptionOutbox
from headrace.twins.subscriptions.status import DeliveryHealth, DeliveryStats
from headrace.twins.subscriptions.subscription import PrincipalOf, Subscription

_DELIVERIES_PER_SLICE: Final = 64
_DROPS_PER_SLICE: Final = 2000
_SENDS_PER_SLICE: Final = 16
_BYTES_PER_SEND: Final = 8 << 10  # a larger notification counts as several sends
_SHARE_LEFT_AFTER_DROPPING: Final = 0.95


@dataclass
class _NewRow:
    audience: tuple[SubscriptionDelivery, ...]
    reason: str
    items: list[bytes] = field(default_factory=list)
    size: int = 0


class DeliveryContext:
    def __init__(
        self,
        config: NotificationsConfig,
        gate: Gate,
        store: NotificationStore,
        documents: Documents,
        principal_of: PrincipalOf,
    ) -> None:
        self.principal_of = principal_of
        self.config = config
        self.gate = gate
        self.documents = documents
        self.back_off = BackOff(duration_ms(config.retry_first), duration_ms(config.retry_longest))
        self.on_queued: Callable[[Subscription, Any], None] | None = None
        self.on_attempt: Callable[[Subscription, Notification, str | None], None] | None = None
        # Brings in the latest changes from other shards, when a throttled subscription's turn has come.
        self.before_throttled: Callable[[Subscription], Awaitable[None]] | None = None
        # Since the start: sent, failed (attempts), and the two kinds of drop, backlog_full and withheld.
        self.totals: Counter[str] = Counter()
        self.deliveries: set[SubscriptionDelivery] = set()
        self.running: set[SubscriptionDelivery] = set()
        self._stored = {key: fields for _, key, fields in documents.all(DOCUMENT_KIND)}
        passed = (fields.get("place", {}).get("passed", 0) for fields in self._stored.values())
        self.log = NotificationLog(store, gate, max(passed, default=0))
        # The change not yet added to a row: its JSON, its reason, and the deliveries that get it.
        self._newest_change: tuple[bytes, str, dict[SubscriptionDelivery, None]] | None = None
        self._new_rows: list[_NewRow] = []
        self._new_by_audience: dict[tuple[SubscriptionDelivery, ...], _NewRow] = {}
        self._newest_rows: dict[SubscriptionDelivery, _NewRow] = {}
        self._due: deque[SubscriptionDelivery] = deque()
        self._dropping: Iterator[None] | None = None
        self._senders: deque[tuple[asyncio.Future[None], int]] = deque()
        self._sends_left = _SENDS_PER_SLICE
        self._is_slice_scheduled = False

    def open(
        self,
        subscription: Subscription,
        send: Send,
        new_delivery: Callable[..., SubscriptionDelivery] = SubscriptionDelivery,
    ) -> SubscriptionDelivery:
        fields = self._stored.pop(subscription.key, {})
        outbox = SubscriptionOutbox(
            subscription.key, self.log, self.config, OutboxCursor(**fields.pop("place", {}))
        )
        delivery = new_delivery(self, subscription, send, outbox, DeliveryStats(**fields))
        self.deliveries.add(delivery)
        return delivery

    def unopened_keys(self) -> set[str]:
        """The keys of subscriptions that have stored state, and no open delivery."""
        return {*self._stored, *self.log.unclaimed_keys()}

    def drop_unopened(self) -> None:
        """Deletes the stored state of subscriptions that no longer exist."""
        self.log.release_unclaimed()
        while self._stored:
            self.documents.delete(DOCUMENT_KIND, "", self._stored.popitem()[0])

    def health(self, stalled: Iterable[str]) -> DeliveryHealth:
        return DeliveryHealth(
            dict(self.totals),
            sum(each.outbox.waiting for each in self.deliveries),
            sum(len(each.outbox.dead_letters) for each in self.deliveries),
            [each.subscription.key for each in self.deliveries if each.stats.failure is not None],
            list(stalled),
        )

    def add(self, item: Any, deliveries: Iterable[SubscriptionDelivery], reason: str = "") -> None:
        """Store `item` once, with the next commit, for all these subscriptions."""
        audience = dict.fromkeys(deliveries)
        self.add_encoded(msgspec.json.encode(item), audience, reason)
        if self.on_queued is not None:
            for delivery in audience:
                self.on_queued(delivery.subscription, item)

    def add_encoded(self, data: bytes, audience: dict[SubscriptionDelivery, None], reason: str = "") -> None:
        """As `add`, for items that are already JSON, with commas between them."""
        change = self._newest_change
        if change is not None and change[:2] == (data, reason) and change[2].keys().isdisjoint(audience):
            change[2].update(audience)
        elif audience:
            self._add_change_to_row()
            self._newest_change = data, reason, audience
            self.gate.before_commit(self._store_new_rows)

    def wake(self, delivery: SubscriptionDelivery) -> None:
        """Its `process_backlog` will run in one of the next slices."""
        if not delivery.is_due:
            delivery.is_due = True
            self._due.append(delivery)
            self._schedule_slice()

    async def wait_for_send_slot(self, size: int) -> None:
        weight = 1 + size // _BYTES_PER_SEND
        self._schedule_slice()
        if self._sends_left > 0 and not self._senders:
            self._sends_left -= weight
        else:
            turn = asyncio.get_running_loop().create_future()
            self._senders.append((turn, weight))
            await turn

    def busy(self) -> Iterable[BusyLink]:
        return map(SubscriptionDelivery.busy, self.running)

    def _add_change_to_row(self) -> None:
        """Adds the newest change to a row of the same audience, unless that would reorder changes."""
        if self._newest_change is None:
            return
        (data, reason, members), self._newest_change = self._newest_change, None
        audience, newest = tuple(members), self._newest_rows
        row = self._new_by_audience.get(audience)
        if (
            row is None
            or row.reason != reason
            or row.size >= self.config.batch_bytes_max
            or (row is not self._new_rows[-1] and any(newest[member] is not row for member in audience))
        ):
            row = self._new_by_audience[audience] = _NewRow(audience, reason)
            self._new_rows.append(row)
            newest.update(dict.fromkeys(audience, row))
        row.items.append(data)
        row.size += len(data)

    def _store_new_rows(self) -> None:
        self._add_change_to_row()
        new_rows, now_ms = self._new_rows, self.gate.clock.now_ms()
        self._new_rows, self._new_by_audience, self._newest_rows = [], {}, {}
        for new in new_rows:
            if audience := [member for member in new.audience if member in self.deliveries]:
                keys = [member.outbox.key for member in audience]
                row = self.log.append(keys, now_ms, new.reason, b",".join(new.items))
                for member in audience:
                    member.outbox.append(row)
                    self.wake(member)
        self._process_woken()

    def _schedule_slice(self) -> None:
        if not self._is_slice_scheduled:
            self._is_slice_scheduled = True
            self.gate.clock.call_soon(self._run_slice)

    def _run_slice(self) -> None:
        self._is_slice_scheduled = False
        try:
            self._process_woken()
        except Exception as error:  # only the store can fail here
            self.gate.fail(error)
            return
        self._sends_left = _SENDS_PER_SLICE
        while self._senders and self._sends_left > 0:
            turn, weight = self._senders.popleft()
            if not turn.done():
                turn.set_result(None)
                self._sends_left -= weight
        if self._due or self._senders or self._dropping is not None or self._sends_left < _SENDS_PER_SLICE:
            self._schedule_slice()

    def _process_woken(self) -> None:
        if self._dropping is None and self.log.bytes > self.config.total_bytes_max:
            self._dropping = self._drop_from_longest()
        if self._dropping is not None and next(self._dropping, True):
            self._dropping = None
        for _ in range(min(len(self._due), _DELIVERIES_PER_SLICE)):
            delivery = self._due.popleft()
            delivery.is_due = False
            delivery.process_backlog()

    def _drop_from_longest(self) -> Iterator[None]:
        """Drops from the longest backlog of the user who has the most, so a dead endpoint harms no other
        user.

        Yields after each slice.
        """
        by_owner: dict[tuple[str, ...], list[tuple[int, int, SubscriptionDelivery]]] = {}
        for each in self.deliveries:
            if each.outbox.bytes:
                owner = tuple(each.subscription.record.owner[:2])
                by_owner.setdefault(owner, []).append((-each.outbox.bytes, id(each), each))
        for longest in by_owner.values():
            heapq.heapify(longest)
        owners = sorted((sum(size for size, _, _ in longest), owner) for owner, longest in by_owner.items())
        drops = 0
        while owners and self.log.bytes > self.config.total_bytes_max * _SHARE_LEFT_AFTER_DROPPING:
            total, owner = heapq.heappop(owners)
            longest = by_owner[owner]
            size, number, delivery = heapq.heappop(longest)
            if delivery.drop_oldest():
                heapq.heappush(longest, (-delivery.outbox.bytes, number, delivery))
                total -= size + delivery.outbox.bytes
                self.wake(delivery)  # to store its cursor
            if longest:
                heapq.heappush(owners, (total, owner))
            drops += 1
            if drops % _DROPS_PER_SLICE == 0:
                self._schedule_slice()
                yield
