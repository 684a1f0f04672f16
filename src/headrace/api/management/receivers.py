"""Those who are told of alarms, with their health and without their addresses."""

from typing import Any, Literal

from headrace.api.management.figures import Sample
from headrace.api.management.framework import ManagementApi, ManagementCall, Time, View, shown, time_text
from headrace.api.management.paging import Listing, Page, PageInput, page
from headrace.core.stalls import Stalls
from headrace.twins.alarms.entity import TYPE
from headrace.twins.receivers.service import Receiver, Receivers
from headrace.wires.http.errors import HttpError


class ReceiverRow(View):
    """Counts are since the start. `gathered` events wait in a summary; `failure` is the last attempt's."""

    id: str
    kind: Literal["webhook", "apprise"]
    sent: int
    failed: int
    backlog: int
    gathered: int
    dead_letters: int
    stalled: bool
    last_success: Time | None
    failure: str | None


class DeadNotice(View):
    reason: str
    notice: dict[str, Any]


class DeadNoticesTaken(View):
    count: int


def add_receivers(api: ManagementApi, receivers: Receivers, stalls: Stalls) -> None:
    def found(receiver_id: str) -> Receiver:
        if receiver_id not in receivers.running:
            raise HttpError(404, f"there is no receiver {shown(receiver_id)}")
        return receivers.running[receiver_id]

    @api.route("GET", "/twins/receivers", per_namespace=False)
    async def list_receivers(call: ManagementCall, query: Listing) -> Page[ReceiverRow]:
        """The receivers of alarms, each with its backlog and its last failure."""
        stalled = stalls.stalled("receiver")
        return page((_row(each, name in stalled) for name, each in receivers.running.items()), query, "id")

    @api.route("GET", "/twins/receivers/{receiver}/dead-letters", per_namespace=False)
    async def list_dead_notices(call: ManagementCall, receiver: str, query: PageInput) -> Page[DeadNotice]:
        """What the receiver refused, oldest first, as far as the caller may read its alarms."""
        letters = [
            notice
            for _, notice in found(receiver).outbox.dead_letters
            if all(
                call.principal.may("read", one.alarm.namespace, "entityType", TYPE) for one in notice.listed
            )
        ]
        wanted = letters[query.offset : query.offset + query.limit]
        return Page([DeadNotice(notice.reason, notice.fields()) for notice in wanted], len(letters))

    @api.route("POST", "/twins/receivers/{receiver}/redrive", needs="write", per_namespace=False)
    async def redrive_receiver(call: ManagementCall, receiver: str) -> DeadNoticesTaken:
        """Send the receiver's dead letters again, behind what already waits."""
        return DeadNoticesTaken(found(receiver).outbox.take_dead_letters(send_again=True))

    @api.route("POST", "/twins/receivers/{receiver}/purge", needs="write", per_namespace=False)
    async def purge_receiver(call: ManagementCall, receiver: str) -> DeadNoticesTaken:
        """Drop the receiver's dead letters."""
        return DeadNoticesTaken(found(receiver).outbox.take_dead_letters(send_again=False))


def receiver_samples(receivers: Receivers, stalls: Stalls) -> list[Sample]:
    samples: list[Sample] = []
    for name, receiver in receivers.running.items():
        samples += [
            ("link_stalled", ("receiver", name), int(name in stalls.stalled("receiver"))),
            ("link_dead_letters", ("receiver", name), len(receiver.outbox.dead_letters)),
        ]
    return samples


def _row(receiver: Receiver, is_stalled: bool) -> ReceiverRow:
    outbox = receiver.outbox
    return ReceiverRow(
        outbox.config.id,
        "apprise" if outbox.config.webhook is None else "webhook",
        receiver.sent,
        receiver.failed + receiver.refused,
        len(outbox.waiting),
        outbox.gathered,
        len(outbox.dead_letters),
        is_stalled,
        None if receiver.last_success_ms is None else time_text(receiver.last_success_ms),
        receiver.failure,
    )
