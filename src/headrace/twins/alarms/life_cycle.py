"""The life cycle of ISA-18.2. Each step gives the event that it causes, or None if it changes nothing."""

from typing import Any, Final, Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from headrace.twins.model.times import format_instant

Severity = Literal["critical", "major", "minor", "warning", "info"]
State = Literal["active", "cleared"]
EventKind = Literal["raised", "cleared", "acknowledged", "shelved", "unshelved"]

SEVERITIES: Final[tuple[Severity, ...]] = get_args(Severity)  # the worst first


class Transition(Struct, frozen=True, rename="camel"):
    """A rule's report that its condition has begun or ended for one key."""

    id: str
    namespace: str
    name: str
    route: str
    key: str
    twin: str
    severity: Severity
    is_active: bool
    at_ms: int
    message: str
    reading: Any = None
    limit: Any = None
    signal: str | None = None


class Alarm(Struct, frozen=True, rename="camel"):
    id: str
    namespace: str
    name: str
    route: str
    key: str
    twin: str
    severity: Severity
    state: State
    acknowledged: bool
    shelved: bool
    message: str
    activations: int
    raised_at: str
    reading: Any = None
    limit: Any = None
    cleared_at: str | None = None
    acknowledged_at: str | None = None
    acknowledged_by: str | None = None
    comment: str | None = None
    shelved_until: str | None = None
    shelved_by: str | None = None
    shelved_reason: str | None = None
    signal: str | None = None

    @property
    def needs_attention(self) -> bool:
        return not self.acknowledged and not self.shelved

    @property
    def is_standing(self) -> bool:
        """Whether it is in any state but ISA-18.2's Normal."""
        return self.state == "active" or not self.acknowledged or self.shelved


class AlarmEvent(NamedTuple):
    kind: EventKind
    at_ms: int
    alarm: Alarm  # as the event leaves it


def follow(alarm: Alarm | None, transition: Transition) -> AlarmEvent | None:
    if transition.is_active == (alarm is not None and alarm.state == "active"):
        return None
    at_ms = transition.at_ms
    if alarm is not None and not transition.is_active:
        cleared = replace(alarm, state="cleared", cleared_at=_time(at_ms), reading=transition.reading)
        return AlarmEvent("cleared", at_ms, cleared)
    raised = Alarm(
        id=transition.id,
        namespace=transition.namespace,
        name=transition.name,
        route=transition.route,
        key=transition.key,
        twin=transition.twin,
        severity=transition.severity,
        state="active",
        acknowledged=False,
        shelved=False,
        message=transition.message,
        activations=1 if alarm is None else alarm.activations + 1,
        raised_at=_time(at_ms),
        reading=transition.reading,
        limit=transition.limit,
        signal=transition.signal,
    )
    if alarm is not None and alarm.shelved:
        raised = _on_shelf(raised, alarm.shelved_until, alarm.shelved_by, alarm.shelved_reason)
    return AlarmEvent("raised", at_ms, raised)


def acknowledge(alarm: Alarm, at_ms: int, user: str, comment: str) -> AlarmEvent | None:
    if alarm.acknowledged:
        return None
    after = replace(
        alarm, acknowledged=True, acknowledged_at=_time(at_ms), acknowledged_by=user, comment=comment or None
    )
    return AlarmEvent("acknowledged", at_ms, after)


def shelve(alarm: Alarm, at_ms: int, user: str, reason: str, until_ms: int) -> AlarmEvent:
    return AlarmEvent("shelved", at_ms, _on_shelf(alarm, _time(until_ms), user, reason))


def unshelve(alarm: Alarm, at_ms: int) -> AlarmEvent | None:
    """An active alarm asks for attention again, and a cleared one returns to normal."""
    if not alarm.shelved:
        return None
    after = _on_shelf(alarm, None, None, None)
    if alarm.state == "active":
        after = replace(after, acknowledged=False, acknowledged_at=None, acknowledged_by=None, comment=None)
    else:
        after = replace(after, acknowledged=True)
    return AlarmEvent("unshelved", at_ms, after)


def _on_shelf(alarm: Alarm, until: str | None, user: str | None, reason: str | None) -> Alarm:
    is_shelved = until is not None
    return replace(alarm, shelved=is_shelved, shelved_until=until, shelved_by=user, shelved_reason=reason)


def _time(at_ms: int) -> str:
    return format_instant(at_ms * 1000)
