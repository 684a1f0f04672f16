"""Alarms: listed, acknowledged and shelved. They are entities, so the permissions on their type apply too."""

from collections import Counter
from functools import partial
from typing import Annotated, Final

import msgspec
from msgspec import Meta

from headrace.access.principal import Verb
from headrace.api.management.alarm_events import PastEvent, past_events
from headrace.api.management.alarm_journal import AlarmJournal, read_journal
from headrace.api.management.alarm_search import AlarmFilter, AlarmSearch, find_alarms
from headrace.api.management.figures import Sample
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, Time, View
from headrace.api.management.paging import Page, PageInput
from headrace.api.management.twins import twin_call
from headrace.core.clock import Clock
from headrace.core.settings import duration_ms
from headrace.twins.alarms import life_cycle
from headrace.twins.alarms.entity import TYPE
from headrace.twins.alarms.life_cycle import SEVERITIES, Alarm, Severity
from headrace.twins.alarms.service import Alarms, Step
from headrace.twins.facade import Twins
from headrace.twins.model.entity import NULL
from headrace.twins.model.times import format_instant, parse_instant
from headrace.wires.http.errors import HttpError

SHELVED_DAYS_MAX: Final = 90
EVENTS_MAX: Final = 500

_NOTE_CHARS_MAX: Final = 500


class AlarmCounts(View):
    """`unacknowledged` leaves out those that are shelved. `worst` is the severity of the worst of them."""

    active: int
    unacknowledged: int
    shelved: int
    worst: Severity | None


class Acknowledging(Input):
    comment: Annotated[str, Meta(max_length=_NOTE_CHARS_MAX, description="What was found or done.")] = ""


_NO_COMMENT: Final = Acknowledging()


class Shelving(Input):
    reason: Annotated[str, Meta(min_length=1, max_length=_NOTE_CHARS_MAX, description="Why.")]
    until: Annotated[Time | None, Meta(description="When the shelving ends.")] = None
    duration: Annotated[str | None, Meta(description="In place of `until`: how long, such as 8h.")] = (
        msgspec.field(default=None, name="for")
    )


def add_alarms(api: ManagementApi, twins: Twins, clock: Clock) -> None:
    async def operate(call: ManagementCall, alarm_id: str, step: Step) -> Alarm:
        _require(call, "write")
        return await twins.alarms.operate(call.namespace, alarm_id, step)

    @api.route("GET", "/alarms")
    async def list_alarms(call: ManagementCall, query: AlarmSearch) -> Page[Alarm]:
        """The alarms that have ever been raised. By default, the last to be raised comes first."""
        _require(call, "read")
        return await find_alarms(twins, call, query)

    @api.route("GET", "/alarms/counts")
    async def count_alarms(call: ManagementCall) -> AlarmCounts:
        """How many alarms are active, unacknowledged and shelved."""
        _require(call, "read")
        own = [alarm for alarm in twins.alarms.standing.values() if alarm.namespace == call.namespace]
        waiting = [alarm.severity for alarm in own if alarm.needs_attention]
        active, shelved = sum(alarm.state == "active" for alarm in own), sum(alarm.shelved for alarm in own)
        return AlarmCounts(
            active, len(waiting), shelved, min(set(waiting), key=SEVERITIES.index, default=None)
        )

    @api.route("GET", "/alarms/events")
    async def list_events_of_alarms(call: ManagementCall, query: AlarmFilter) -> AlarmJournal:
        """What has happened to the alarms that match: their latest 1,000 events, newest first."""
        _require(call, "read")
        return await read_journal(twins, call, query)

    @api.route("GET", "/alarms/{alarm}/events")
    async def list_alarm_events(call: ManagementCall, alarm: str, query: PageInput) -> Page[PastEvent]:
        """What has happened to an alarm: its latest 500 events, newest first."""
        _require(call, "read")
        await twins.alarms.get(call.namespace, alarm)
        events = [each for _, each in await past_events(twins.history, twin_call(call), alarm, EVENTS_MAX)]
        return Page(events[query.offset : query.offset + query.limit], len(events))

    @api.route("GET", "/alarms/{alarm}")
    async def get_alarm(call: ManagementCall, alarm: str) -> Alarm:
        """One alarm."""
        _require(call, "read")
        return await twins.alarms.get(call.namespace, alarm)

    @api.route("POST", "/alarms/{alarm}/acknowledge", needs="write")
    async def acknowledge_alarm(call: ManagementCall, alarm: str, body: Acknowledging = _NO_COMMENT) -> Alarm:
        """Acknowledge an alarm in the user's name. One that is already acknowledged stays as it is."""
        comment = call.audit_detail = _note("comment", body.comment)
        return await operate(call, alarm, partial(life_cycle.acknowledge, user=_user(call), comment=comment))

    @api.route("POST", "/alarms/{alarm}/shelve", needs="write")
    async def shelve_alarm(call: ManagementCall, alarm: str, body: Shelving) -> Alarm:
        """Shelve an alarm: it goes on changing, but nobody is told until the time is up."""
        until_ms, reason = _until_ms(body, clock.now_ms()), _note("reason", body.reason)
        call.audit_detail = f"until {format_instant(until_ms * 1000)}: {reason}"
        step = partial(life_cycle.shelve, user=_user(call), reason=reason, until_ms=until_ms)
        return await operate(call, alarm, step)

    @api.route("POST", "/alarms/{alarm}/unshelve", needs="write")
    async def unshelve_alarm(call: ManagementCall, alarm: str) -> Alarm:
        """End an alarm's shelving now. If it is active, it must be acknowledged again."""
        return await operate(call, alarm, life_cycle.unshelve)


def alarm_samples(alarms: Alarms) -> list[Sample]:
    active, unacknowledged, shelved = (dict.fromkeys(SEVERITIES, 0) for _ in range(3))
    for alarm in alarms.standing.values():
        active[alarm.severity] += alarm.state == "active"
        unacknowledged[alarm.severity] += alarm.needs_attention
        shelved[alarm.severity] += alarm.shelved
    waiting = Counter(alarm.namespace for alarm in alarms.standing.values() if alarm.needs_attention)
    gauges = {"alarms_active": active, "alarms_unacknowledged": unacknowledged, "alarms_shelved": shelved}
    return [
        *(
            (name, (severity,), counts[severity])
            for name, counts in gauges.items()
            for severity in SEVERITIES
        ),
        *(("needs_attention", ("alarm", namespace), count) for namespace, count in waiting.items()),
        *(("alarm_events_total", (kind,), count) for kind, count in alarms.events.items()),
        ("dropped_total", ("twins", "alarm_refused"), alarms.refused),
    ]


def _require(call: ManagementCall, verb: Verb) -> None:
    twin_call(call)  # which checks the namespace's name
    call.require("read", "entityType", TYPE)
    call.require(verb, "entityType", TYPE)


def _user(call: ManagementCall) -> str:
    return call.principal.name or "anonymous"


def _note(member: str, text: str) -> str:
    if text == NULL:
        raise HttpError(400, f"{member}: NGSI-LD keeps this text for deletions")
    return text


def _until_ms(body: Shelving, now_ms: int) -> int:
    if (body.until is None) == (body.duration is None):
        raise HttpError(400, "shelving needs exactly one of `until` and `for`")
    if body.duration is None:
        until_ms = parse_instant(body.until, "until") // 1000
    else:
        try:
            until_ms = now_ms + duration_ms(body.duration)
        except ValueError as error:
            raise HttpError(400, f"for: {error}") from None
    if not now_ms < until_ms <= now_ms + SHELVED_DAYS_MAX * 86_400_000:
        raise HttpError(400, f"shelving must end in the future, and within {SHELVED_DAYS_MAX} days")
    return until_ms
