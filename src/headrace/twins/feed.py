"""The change streams: which of them show a journal entry, and as what."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from headrace.twins.journal import Batch, Journal, Reading, entries
from headrace.twins.jsonld.context import CORE
from headrace.twins.model import Attributes
from headrace.twins.readings.forms import form_of
from headrace.twins.readings.live import OPERATION
from headrace.twins.records import (
    APPENDED,
    CREATED,
    DELETED,
    HISTORY_ONLY,
    TEMPORAL_TOPIC,
    UPDATED,
    Notice,
    Record,
    Revision,
)
from headrace.twins.rendering import View, render_entity, render_instance
from headrace.twins.times import format_instant

ALL_ENTITIES: Final = "Entities"
BY_EFFECT: Final = {
    CREATED: "Entity_Create",
    UPDATED: "Entity_Update",
    APPENDED: "Entity_Append",
    DELETED: "Entity_Delete",
}
STREAMS: Final = (
    ALL_ENTITIES,
    *BY_EFFECT.values(),
    TEMPORAL_TOPIC,
    *("Subscription", "AtContext", "CR", "CSource", "CSourceSub"),
)
EVERY_NAMESPACE: Final = ""  # that of a downloaded @context, which belongs to no tenant

_WITH_READINGS: Final = (ALL_ENTITIES, BY_EFFECT[UPDATED], TEMPORAL_TOPIC)
_EVENTS_PER_READ: Final = 256
_BATCHES_PER_READ: Final = 64
_BYTES_PER_READ: Final = 128 << 10
_VIEW: Final = View(CORE)


class Event(NamedTuple):
    offset: int
    at: int
    operation: str
    kind: str  # the entity's first type; empty for any other resource
    id: str
    data: Any


def read(journal: Journal, namespace: str, stream: str, offset: int) -> tuple[list[Event], int]:
    """A bounded run of events from `offset` on, and the offset to ask for next."""
    events: list[Event] = []
    size = 0
    for _ in range(_BATCHES_PER_READ):
        batch = journal.store.batch_from(offset)
        if batch is None:
            return events, max(offset, journal.stored_end)
        for event in _events(journal, batch, namespace, stream, offset):
            if len(events) == _EVENTS_PER_READ:
                return events, event.offset
            events.append(event)
        offset = batch.end
        size += len(batch.data)
        if size >= _BYTES_PER_READ:
            break
    return events, offset


def seek(journal: Journal, time: int) -> int:
    """The offset of the first entry that was made at `time` or later."""
    low, high = journal.first_offset, journal.stored_end
    while low < high:
        batch = journal.store.batch_from((low + high) // 2)
        assert batch is not None
        low, high = (batch.end, high) if batch.at < time else (low, batch.first)
    batch = journal.store.batch_from(low)
    if batch is None:
        return low
    return next((offset for offset, entry in entries(batch, low) if entry.at >= time), batch.end)


def _events(journal: Journal, batch: Batch, namespace: str, stream: str, start: int) -> Iterator[Event]:
    for offset, entry in entries(batch, start, with_readings=stream in _WITH_READINGS):
        record = _as_revision(journal, entry, namespace) if isinstance(entry, Reading) else entry
        if (
            record is None
            or record.namespace not in (namespace, EVERY_NAMESPACE)
            or not _shows(stream, record)
        ):
            continue
        if isinstance(record, Notice):
            yield Event(offset, record.at, record.operation, "", record.id, record.document)
        else:
            data = _rendered(record, as_history=stream == TEMPORAL_TOPIC)
            yield Event(offset, record.at, record.operation, CORE.compact(record.types[0]), record.id, data)


def _as_revision(journal: Journal, reading: Reading, namespace: str) -> Revision | None:
    source = journal.source(reading.source)
    if source.namespace != namespace:
        return None
    form = form_of(source.attribute, source.extras)
    attrs: Attributes = {form.name: [form.instance(reading.value, reading.time, reading.quality)]}
    effect = HISTORY_ONLY if reading.late else UPDATED
    return Revision(namespace, reading.at, OPERATION, effect, source.id, [CORE.expand(source.type)], attrs)


def _shows(stream: str, record: Record) -> bool:
    if isinstance(record, Notice):
        return stream == record.topic
    if stream == TEMPORAL_TOPIC:
        return bool(record.attrs) and record.operation != "expire"
    return record.effect != HISTORY_ONLY and stream in (ALL_ENTITIES, BY_EFFECT[record.effect])


def _rendered(revision: Revision, as_history: bool) -> dict[str, Any]:
    document = render_entity({"id": revision.id, "type": revision.types, "attrs": {}}, _VIEW)
    for name, instances in revision.attrs.items():
        rendered = []
        for instance in instances:
            rendered.append(render_instance(instance, _VIEW))
            if "deletedAt" in instance:
                rendered[-1]["deletedAt"] = format_instant(revision.at)
        document[CORE.compact(name)] = rendered if as_history or len(rendered) > 1 else rendered[0]
    scope = document.get("scope")
    if scope is not None and not as_history:
        document["scope"] = scope["value"]
    return document
