"""Alarms: listed, acknowledged and shelved. They are entities, so the permissions on their type apply too."""

from functools import partial
from typing import Annotated, Final

import msgspec
from msgspec import Meta

from headrace.access.principal import Verb
from headrace.api.management.figures import Sample
from headrace.api.management.framework import Api, Call, Input, Time
from headrace.api.management.paging import Page, Paging
from headrace.api.management.twins import twin_call
from headrace.core.clock import Clock
from headrace.core.settings import duration_ms
from headrace.twins.alarms import life_cycle
from headrace.twins.alarms.entity import TYPE, alarm_of
from headrace.twins.alarms.life_cycle import SEVERITIES, Alarm, Severity, State
from headrace.twins.alarms.service import Alarms, Step
from headrace.twins.facade import Twins
from headrace.twins.model.entity import NULL
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant, parse_instant
from headrace.twins.query.documents import read_parameters
from headrace.wires.http.errors import HttpError

SHELVED_DAYS_MAX: Final = 90

_NO_QUOTES: Final = r'^[^"\\]*$'
_NOTE_CHARS_MAX: Final = 500


class AlarmSearch(Paging):
    name: Annotated[str, Meta(pattern=_NO_QUOTES, max_length=200, description="The rule's name.")] = ""
    route: Annotated[str, Meta(pattern=_NO_QUOTES, max_length=200, description="The rule's route.")] = ""
    twin: Annotated[str, Meta(pattern=_NO_QUOTES, max_length=2048, description="The twin's id.")] = ""
    severity: Severity | None = None
    state: State | None = None
    acknowledged: bool | None = None
    shelved: bool | None = None
    standing: Annotated[bool, Meta(description="Only those that are active, unacknowledged or shelved.")] = (
        False
    )


class Acknowledging(Input):
    comment: Annotated[str, Meta(max_length=_NOTE_CHARS_MAX, description="What was found or done.")] = ""


_NO_COMMENT: Final = Acknowledging()


class Shelving(Input):
    reason: Annotated[str, Meta(min_length=1, max_length=_NOTE_CHARS_MAX, description="Why.")]
    until: Annotated[Time | None, Meta(description="When the shelving ends.")] = None
    duration: Annotated[str | None, Meta(description="In place of `until`: how long, such as 8h.")] = (
        msgspec.field(default=None, name="for")
    )


def add_alarms(api: Api, twins: Twins, clock: Clock) -> None:
    async def operate(call: Call, alarm_id: str, step: Step) -> Alarm:
        _require(call, "write")
        return await twins.alarms.operate(call.namespace, alarm_id, step)

    @api.route("GET", "/alarms")
    async def list_alarms(call: Call, query: AlarmSearch) -> Page[Alarm]:
        """The alarms that have ever been raised. The last to be raised comes first."""
        _require(call, "read")
        wanted = read_parameters({"type": TYPE, "q": _condition(query), "orderBy": "raisedAt;desc"}, CORE)
        wanted.limit, wanted.offset, wanted.count = query.limit, query.offset, True
        found = await twins.local.query(twin_call(call), wanted)
        alarms = (alarm_of(call.namespace, entity) for entity in found.entities)
        return Page([alarm for alarm in alarms if alarm is not None], found.total or 0)

    @api.route("GET", "/alarms/{alarm}")
    async def get_alarm(call: Call, alarm: str) -> Alarm:
        """One alarm."""
        _require(call, "read")
        return await twins.alarms.get(call.namespace, alarm)

    @api.route("POST", "/alarms/{alarm}/acknowledge", needs="write")
    async def acknowledge_alarm(call: Call, alarm: str, body: Acknowledging = _NO_COMMENT) -> Alarm:
        """Acknowledge an alarm in the user's name. One that is already acknowledged stays as it is."""
        comment = call.audit_detail = _note("comment", body.comment)
        return await operate(call, alarm, partial(life_cycle.acknowledge, user=_user(call), comment=comment))

    @api.route("POST", "/alarms/{alarm}/shelve", needs="write")
    async def shelve_alarm(call: Call, alarm: str, body: Shelving) -> Alarm:
        """Shelve an alarm: it goes on changing, but nobody is told until the time is up."""
        until_ms, reason = _until_ms(body, clock.now_ms()), _note("reason", body.reason)
        call.audit_detail = f"until {format_instant(until_ms * 1000)}: {reason}"
        step = partial(life_cycle.shelve, user=_user(call), reason=reason, until_ms=until_ms)
        return await operate(call, alarm, step)

    @api.route("POST", "/alarms/{alarm}/unshelve", needs="write")
    async def unshelve_alarm(call: Call, alarm: str) -> Alarm:
        """End an alarm's shelving now. If it is active, it must be acknowledged again."""
        return await operate(call, alarm, life_cycle.unshelve)


def alarm_samples(alarms: Alarms) -> list[Sample]:
    active, unacknowledged, shelved = (dict.fromkeys(SEVERITIES, 0) for _ in range(3))
    for alarm in alarms.standing.values():
        active[alarm.severity] += alarm.state == "active"
        unacknowledged[alarm.severity] += alarm.needs_attention
        shelved[alarm.severity] += alarm.shelved
    gauges = {"alarms_active": active, "alarms_unacknowledged": unacknowledged, "alarms_shelved": shelved}
    return [
        *(
            (name, (severity,), counts[severity])
            for name, counts in gauges.items()
            for severity in SEVERITIES
        ),
        *(("alarm_events_total", (kind,), count) for kind, count in alarms.events.items()),
        ("dropped_total", ("twins", "alarm_refused"), alarms.refused),
    ]


def _require(call: Call, verb: Verb) -> None:
    twin_call(call)  # which checks the namespace's name
    call.require("read", "entityType", TYPE)
    call.require(verb, "entityType", TYPE)


def _user(call: Call) -> str:
    return call.principal.name or "anonymous"


def _note(member: str, text: str) -> str:
    if text == NULL:
        raise HttpError(400, f"{member}: NGSI-LD keeps this text for deletions")
    return text


def _condition(query: AlarmSearch) -> str:
    members = ("name", "route", "twin", "severity", "state", "acknowledged", "shelved")
    given = ((name, getattr(query, name)) for name in members)
    terms = [
        f"{name}=={msgspec.json.encode(value).decode()}" for name, value in given if value not in (None, "")
    ]
    if query.standing:
        terms.append('(state=="active"|acknowledged==false|shelved==true)')
    return ";".join(["activations", *terms])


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
