"""Reading the audit log."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated

from msgspec import Meta

from headrace.access.audit import AuditEvent, Category
from headrace.api.management.framework import ManagementApi, ManagementCall, Time, View, time_text
from headrace.api.management.paging import Page, PageInput

_HIDDEN = "hidden by your permissions"


class Auditing(PageInput):
    action: Annotated[str, Meta(description="Such as `queue.delete`, or `queue` for all of its kind.")] = ""
    user: Annotated[str, Meta(description="Who did it.")] = ""
    category: Category | None = None
    search: Annotated[str, Meta(description="Text in the target, namespace, address or detail.")] = ""


class AuditRow(View):
    """`count` is above 1 where an event stands for others like it in the same minute."""

    time: Time
    category: Category
    action: str
    user: str
    wire: str
    peer: str
    namespace: str
    target: str
    detail: str
    count: int


def add_audit(api: ManagementApi, events: Callable[[], Awaitable[Iterable[AuditEvent]]]) -> None:
    @api.route("GET", "/audit", per_namespace=False)
    async def list_events(call: ManagementCall, query: Auditing) -> Page[AuditRow]:
        """Who did what, from where. The newest come first."""
        found = [event for event in await events() if _matches(call, event, query)]
        found.sort(key=lambda event: event.time_ms)
        chosen = found[::-1][query.offset : query.offset + query.limit]
        return Page([_row(call, event) for event in chosen], len(found))


def _matches(call: ManagementCall, event: AuditEvent, query: Auditing) -> bool:
    if query.user not in ("", event.user) or query.category not in (None, event.category):
        return False
    if query.action not in ("", event.action, event.action.partition(".")[0]):
        return False
    if not query.search:
        return True
    texts = (event.namespace, event.peer, *_subject(call, event))
    return any(query.search.casefold() in text.casefold() for text in texts)


def _row(call: ManagementCall, event: AuditEvent) -> AuditRow:
    who = (event.user, event.wire, event.peer)
    what = (event.namespace, *_subject(call, event))
    return AuditRow(time_text(event.time_ms), event.category, event.action, *who, *what, event.count)


def _subject(call: ManagementCall, event: AuditEvent) -> tuple[str, str]:
    """The target and the detail, unless they name a queue, an exchange, a topic or a twin that is denied."""
    there, noun = ManagementCall(call.request, event.namespace), event.action.partition(".")[0]
    if noun == "queue":
        may_see = there.may("read", "queue", event.target)
    elif noun == "exchange":
        may_see = there.may("read", "exchange", event.target)
    elif noun == "retained":
        may_see = there.may("read", "topic", event.target)
    elif noun == "alarm":
        may_see = there.may("read", "entityType", "Alarm")
    else:
        may_see = event.category != "deletion" or there.may("read", "entityType", "*")
    return (event.target, event.detail) if may_see else (_HIDDEN, "")
