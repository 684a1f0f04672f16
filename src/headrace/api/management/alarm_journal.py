"""The events of many alarms in one list, by the time at which they were stored.

No event of an alarm is newer than its entity's last change. So the alarms are taken in that order, and the
history of one is read only once it could hold the next event.
"""

import heapq
import math
from collections.abc import AsyncIterator
from itertools import count
from typing import Any, Final

from msgspec import structs

from headrace.api.management.alarm_events import PastEvent, past_events
from headrace.api.management.alarm_search import AlarmFilter, alarm_query, filters_of
from headrace.api.management.framework import ManagementCall, View
from headrace.api.management.twins import twin_call
from headrace.twins.alarms.entity import alarm_of
from headrace.twins.alarms.life_cycle import Alarm, Severity
from headrace.twins.calls import Call
from headrace.twins.facade import Twins

JOURNAL_EVENTS_MAX: Final = 1000

_FIRST_READ: Final = 4
_GROWTH: Final = 8


class JournalEvent(PastEvent, kw_only=True):
    alarm: str
    name: str
    twin: str
    severity: Severity


class AlarmJournal(View):
    """`more` says whether there are older events within the journal's limit."""

    items: list[JournalEvent]
    more: bool


Events = AsyncIterator[tuple[int, JournalEvent]]


async def read_journal(twins: Twins, call: ManagementCall, query: AlarmFilter) -> AlarmJournal:
    end, asking = query.offset + query.limit, twin_call(call)
    wanted = alarm_query(filters_of(query), query.search, "modifiedAt;desc")
    wanted.limit = needed = min(end + 1, JOURNAL_EVENTS_MAX)
    unread = (await twins.local.query(asking, wanted)).entities[::-1]
    newest: list[tuple[int, int, JournalEvent, Events]] = []  # a heap, with one event of each alarm
    arrival = count()

    async def take_next(events: Events) -> None:
        async for stored_at, event in events:
            heapq.heappush(newest, (-stored_at, next(arrival), event, events))
            break

    found: list[JournalEvent] = []
    while len(found) < needed and (unread or newest):
        if unread and unread[-1]["modifiedAt"] > (-newest[0][0] if newest else -math.inf):
            if (alarm := alarm_of(call.namespace, unread.pop())) is not None:
                await take_next(_events_of(twins, asking, alarm))
        else:
            *_, event, events = heapq.heappop(newest)
            found.append(event)
            await take_next(events)
    return AlarmJournal(found[query.offset : end], len(found) > end)


async def _events_of(twins: Twins, call: Call, alarm: Alarm) -> Events:
    """Newest first. Most alarms give a page one or two, so few are read at first."""
    about: dict[str, Any] = {
        "alarm": alarm.id,
        "name": alarm.name,
        "twin": alarm.twin,
        "severity": alarm.severity,
    }
    given: list[tuple[int, PastEvent]] = []
    size = _FIRST_READ
    while True:
        latest = await past_events(twins.history, call, alarm.id, size)
        # What has happened since the last read is left out, and so is what that read gave.
        older = [each for each in latest if not given or (each[0] <= given[-1][0] and each not in given)]
        for stored_at, event in older:
            yield stored_at, JournalEvent(**structs.asdict(event), **about)
        if len(latest) < size or size > JOURNAL_EVENTS_MAX:
            return
        given, size = given + older, size * _GROWTH
