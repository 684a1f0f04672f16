"""An alarm's events, read back from its entity's history.

An event writes only the attributes that it changes, all at one `modifiedAt`, so the rest are carried forward.
"""

from collections import defaultdict
from typing import Any

from msgspec import Struct

from headrace.twins.alarms.life_cycle import EventKind
from headrace.twins.calls import Call
from headrace.twins.history.answers import AnswerOptions
from headrace.twins.history.service import History
from headrace.twins.history.window import TemporalQuery
from headrace.twins.model.entity import NULL, as_list
from headrace.twins.model.errors import ResourceNotFound
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering
from headrace.twins.model.times import parse_instant

Members = dict[str, Any]


class PastEvent(Struct, rename="camel"):
    """`note` is a raising's message, an acknowledgement's comment, or a shelving's reason."""

    time: str
    event: EventKind
    reading: Any = None
    user: Any = None
    note: Any = None
    until: Any = None


async def past_events(history: History, call: Call, alarm_id: str, count: int) -> list[tuple[int, PastEvent]]:
    """The latest, newest first, each with the time at which it was stored."""
    window = TemporalQuery(time_property="modifiedAt", last_n=2 * count)
    try:
        answer = await history.retrieve(
            call, alarm_id, window, AnswerOptions(Rendering(CORE, sys_attrs=True), Projection())
        )
    except ResourceNotFound:  # retention has removed it
        return []
    writes: dict[tuple[int, str], Members] = defaultdict(dict)
    for name, instances in answer.documents[0].items():
        for each in as_list(instances):
            if isinstance(each, dict) and "observedAt" in each and each.get("value", NULL) != NULL:
                writes[parse_instant(each["modifiedAt"]), each["observedAt"]][name] = each["value"]
    known: Members = {}
    events = []
    for (stored_at, time), changed in sorted(writes.items()):
        known |= changed
        if (event := _event(time, changed, known)) is not None:
            events.append((stored_at, event))
    return events[::-1][:count]


def _event(time: str, changed: Members, known: Members) -> PastEvent | None:
    if "activations" in changed:
        return PastEvent(time, "raised", known.get("reading"), note=known.get("message"))
    if changed.get("state") == "cleared":
        return PastEvent(time, "cleared", known.get("reading"))
    if "acknowledgedAt" in changed:
        return PastEvent(
            time, "acknowledged", user=changed.get("acknowledgedBy"), note=changed.get("comment")
        )
    if changed.get("shelved") is False:
        return PastEvent(time, "unshelved")
    if changed.keys() & {"shelvedUntil", "shelvedBy", "shelvedReason"}:
        user, reason, until = (known.get(f"shelved{part}") for part in ("By", "Reason", "Until"))
        return PastEvent(time, "shelved", None, user, reason, until)
    return None
