"""Takes entities out of the notifications that wait, and out of the dead letters.

An erased item leaves a tombstone, since a subscription's cursor counts the items of a notification.
"""

import uuid
from collections.abc import Collection
from typing import Final

import msgspec

from headrace.core.turns import Turns
from headrace.core.waiting import on_disk
from headrace.twins.log.redaction import names_any
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.notification_log import StoredRow
from headrace.twins.subscriptions.outbox import BATCH_PART, SubscriptionOutbox
from headrace.twins.tenants import tenant_of

_ROWS_PER_READ: Final = 32


class _QueuedEntity(msgspec.Struct):
    id: str = ""
    erased: bool = False


_decode_raw: Final = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_item: Final = msgspec.json.Decoder(_QueuedEntity).decode


class _Redactor:
    def __init__(self, keys: set[str], ids: Collection[str] | None) -> None:
        """`keys` are those of the tenant's subscriptions."""
        self.count = 0
        self.emptied: set[int] = set()  # the positions of rows that now have only tombstones
        self._keys = keys
        self._ids = ids
        self._tombstones: dict[str, bytes] = {}  # one for each id, since throttling merges items by their ids

    def redacted(self, row: StoredRow) -> StoredRow:
        ids = self._ids
        if self._keys.isdisjoint(row.audience.split()) or not (ids is None or names_any(row.data, ids)):
            return row
        items, is_empty, has_registrations = [], True, row.reason not in ("", BATCH_PART)
        for raw in map(bytes, _decode_raw(b"[%s]" % row.data)):
            item = _decode_item(raw)
            # An entity's own registration repeats its id and its location.
            is_chosen = ids is None or item.id in ids or (has_registrations and names_any(raw, ids))
            items.append(self._tombstone(item.id) if is_chosen and not item.erased else raw)
            is_empty &= is_chosen or item.erased
        if is_empty:
            self.emptied.add(row.position)
        return row._replace(data=b",".join(items))

    def _tombstone(self, item_id: str) -> bytes:
        self.count += 1
        return self._tombstones.setdefault(
            item_id, msgspec.json.encode(_QueuedEntity(uuid.uuid4().hex, erased=True))
        )


async def redact(delivery_context: DeliveryContext, tenant: str, ids: Collection[str] | None) -> int:
    """Erases `ids`, or else everything, from the tenant's queued notifications. Returns how many items."""
    await on_disk(delivery_context.gate)
    log, turns = delivery_context.log, Turns()
    outboxes: list[SubscriptionOutbox] = [
        each.outbox
        for each in delivery_context.deliveries
        if tenant_of(each.subscription.namespace) == tenant
    ]
    redactor = _Redactor({outbox.key for outbox in outboxes}, ids)
    rows = list({row for outbox in outboxes for row in outbox.rows()})
    with log.redacting(redactor.redacted):
        for start in range(0, len(rows), _ROWS_PER_READ):
            some = {row.position: row for row in rows[start : start + _ROWS_PER_READ]}
            for stored in await log.read(some.values()):
                if some[stored.position].readers and (redacted := redactor.redacted(stored)) != stored:
                    log.rewrite(redacted)
            await turns.give_way()
        # By the next commit, whoever read a row before it was rewritten has made their copy.
        await on_disk(delivery_context.gate)
    for outbox in outboxes:
        outbox.drop(redactor.emptied)
    log.remove_all_unused()
    return redactor.count
