"""Finds, sorts and pages alarms: the standing ones in memory, and all that were ever raised in the store."""

from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta

from headrace.api.management.framework import ManagementCall, shown
from headrace.api.management.paging import Page, PageInput
from headrace.api.management.twins import entity_query, twin_call
from headrace.twins.alarms.entity import TYPE, alarm_of
from headrace.twins.alarms.life_cycle import SEVERITIES, Alarm, Severity, State
from headrace.twins.facade import Twins
from headrace.twins.query.entity_query import EntityQuery
from headrace.wires.http.errors import HttpError

_NO_QUOTES: Final = r'^[^"\\]*$'
_FILTERS: Final = ("name", "route", "twin", "severity", "state", "acknowledged", "shelved")
_ORDERS: Final[dict[str, Callable[[Alarm], Any]]] = {
    **{name: attrgetter(name) for name in (*_FILTERS, "message", "activations")},
    "severity": lambda alarm: SEVERITIES.index(alarm.severity),
    # Without the Z, a time on a whole second sorts before those with a fraction.
    "raisedAt": lambda alarm: alarm.raised_at.removesuffix("Z"),
    "clearedAt": lambda alarm: (alarm.cleared_at or "").removesuffix("Z"),
}


class AlarmFilter(PageInput):
    name: Annotated[str, Meta(pattern=_NO_QUOTES, max_length=200, description="The rule's name.")] = ""
    route: Annotated[str, Meta(pattern=_NO_QUOTES, max_length=200, description="The rule's route.")] = ""
    twin: Annotated[str, Meta(pattern=_NO_QUOTES, max_length=2048, description="The twin's id.")] = ""
    severity: Severity | None = None
    state: State | None = None
    acknowledged: bool | None = None
    shelved: bool | None = None
    search: Annotated[str, Meta(max_length=200, description="Text that the id must hold, in any case.")] = ""


class AlarmSearch(AlarmFilter):
    standing: Annotated[bool, Meta(description="Only those that are active, unacknowledged or shelved.")] = (
        False
    )
    sort: Annotated[
        str, Meta(description="A member, or `-` and a member. `severity` has the worst first.")
    ] = "-raisedAt"


async def find_alarms(twins: Twins, call: ManagementCall, query: AlarmSearch) -> Page[Alarm]:
    """Among equals, the last to be raised comes first."""
    member, is_reversed = query.sort.removeprefix("-"), query.sort.startswith("-")
    if member not in _ORDERS:
        raise HttpError(400, f"sort: {shown(member)} is none of {', '.join(_ORDERS)}")
    filters = filters_of(query)
    if query.standing:
        text = query.search.casefold()
        found = [
            alarm
            for alarm in twins.alarms.standing.values()
            if alarm.namespace == call.namespace and text in alarm.id.casefold()
        ]
        for name, value in filters.items():
            found = [alarm for alarm in found if getattr(alarm, name) == value]
        found.sort(key=_ORDERS["raisedAt"], reverse=True)
        found.sort(key=_ORDERS[member], reverse=is_reversed)
        return Page(found[query.offset : query.offset + query.limit], len(found))

    order = {member: "desc" if is_reversed else "asc"}
    order.setdefault("raisedAt", "desc")
    groups = [filters]
    if member == "severity" and query.severity is None:  # the store would sort the severities alphabetically
        groups = [filters | {"severity": each} for each in SEVERITIES[:: -1 if is_reversed else 1]]
    page: Page[Alarm] = Page([], 0)
    for group in groups:
        wanted = alarm_query(group, query.search, ",".join(map(";".join, order.items())))
        wanted.limit, wanted.count = query.limit - len(page.items), True
        wanted.offset = max(query.offset - page.total, 0)
        stored = await twins.local.query(twin_call(call), wanted)
        page.items += filter(None, (alarm_of(call.namespace, entity) for entity in stored.entities))
        page.total += stored.total or 0
    return page


def filters_of(query: AlarmFilter) -> dict[str, Any]:
    return {name: value for name in _FILTERS if (value := getattr(query, name)) not in (None, "")}


def alarm_query(filters: dict[str, Any], search: str, order: str) -> EntityQuery:
    terms = [f"{name}=={msgspec.json.encode(value).decode()}" for name, value in filters.items()]
    return entity_query(TYPE, ";".join(["activations", *terms]), search, orderBy=order)
