"""What a receiver is sent: one change of an alarm, a repeat, or the summary of a flood."""

from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from headrace.twins.alarms.life_cycle import SEVERITIES, Alarm, EventKind
from headrace.twins.model.times import format_instant
from headrace.twins.receivers.templates import one_line

NoticeKind = EventKind | Literal["repeat", "summary"]

LISTED_MAX: Final = 20
_ALARM_FIELDS: Final = Alarm.__struct_encode_fields__
FIELDS: Final = ("noticeId", "event", "time", "title", "text", "count", "alarms", *_ALARM_FIELDS)


class ListedAlarm(Struct):
    alarm: Alarm
    events: int


class AlarmNotice(Struct, rename="camel", omit_defaults=True):
    id: str  # the same on every attempt
    kind: NoticeKind
    at_ms: int
    listed: list[ListedAlarm]  # one alarm; in a summary the most severe, the worst first
    counts: dict[str, int] = {}  # in a summary: all its events, by severity
    reason: str = ""  # why it is a dead letter

    def gather(self, alarm: Alarm) -> None:
        """Add an event to a summary."""
        self.counts[alarm.severity] = self.counts.get(alarm.severity, 0) + 1
        for each in self.listed:
            if each.alarm.id == alarm.id and each.alarm.namespace == alarm.namespace:
                each.alarm, each.events = alarm, each.events + 1
                return
        self.listed.append(ListedAlarm(alarm, 1))
        self.listed.sort(key=lambda each: SEVERITIES.index(each.alarm.severity))
        del self.listed[LISTED_MAX:]

    def without(self, unwanted: list[ListedAlarm]) -> "AlarmNotice | None":
        """None if there is nothing left to tell."""
        counts = dict(self.counts)
        for each in unwanted:
            counts[each.alarm.severity] = counts.get(each.alarm.severity, 0) - each.events
        listed = [each for each in self.listed if each not in unwanted]
        counts = {severity: count for severity, count in counts.items() if count > 0}
        return msgspec.structs.replace(self, listed=listed, counts=counts) if listed or counts else None

    def fields(self) -> dict[str, Any]:
        """What templates can name."""
        alarms = [msgspec.to_builtins(each.alarm) for each in self.listed]
        own = {"noticeId": self.id, "event": self.kind, "time": format_instant(self.at_ms * 1000)}
        if self.kind == "summary":
            return own | self._summary_fields() | {"alarms": alarms}
        alarm = self.listed[0].alarm
        what = "still unacknowledged" if self.kind == "repeat" else self.kind
        title = one_line(f"[{alarm.severity}] {alarm.name} {what}: {alarm.key}")
        text = f"{title}\n{one_line(alarm.message)}\nRaised at {alarm.raised_at}, and now {alarm.state}."
        return own | {"title": title, "text": text, "count": 1, "alarms": alarms, **alarms[0]}

    def _summary_fields(self) -> dict[str, Any]:
        severities = [each for each in SEVERITIES if each in self.counts]
        count = sum(self.counts.values())
        parts = ", ".join(f"{self.counts[each]} {each}" for each in severities)
        message = f"{count} further alarm {'event' if count == 1 else 'events'}: {parts}"
        title = f"[{severities[0]}] {message}"
        alarms = [each.alarm for each in self.listed]
        lines = [one_line(f"[{one.severity}] {one.name} {one.state}: {one.key}") for one in alarms]
        if others := count - sum(each.events for each in self.listed):
            lines.append(f"and {others} more")
        told = {"title": title, "text": "\n".join([title, *lines]), "count": count, "message": message}
        return dict.fromkeys(_ALARM_FIELDS) | told | {"name": "summary", "severity": severities[0]}
