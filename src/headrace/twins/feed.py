"""The change streams: which of them show a journal entry, and as what."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Final, NamedTuple

from headrace.twins.journal import Batch, Journal, Reading, entries
from headrace.twins.jsonld.context import CORE
from headrace.twins.model import Attributes, Instance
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
OWN_REGISTRATION: Final = "CR CSource"  # a notice's topic names each stream that shows it
EVERY_NAMESPACE: Final = ""  # that of a downloaded @context, which belongs to no tenant

_WITH_READINGS: Final = (ALL_ENTITIES, BY_EFFECT[UPDATED], TEMPORAL_TOPIC)
_EVENTS_PER_READ: Final = 256
_READS_PER_BATCH_MAX: Final = 32  # each read decodes anew, so those of one huge write are made longer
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
        events_max = max(_EVENTS_PER_READ, (batch.end - batch.first) // _READS_PER_BATCH_MAX)
        for event in _events(journal, batch, namespace, stream, offset):
            if len(events) >= events_max:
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
        elif stream == TEMPORAL_TOPIC:
            yield from _instance_events(record, offset, start)
        elif offset >= start:
            yield _event(record, offset, _rendered_change(record))


def _instance_events(revision: Revision, first: int, start: int) -> Iterator[Event]:
    head = _rendered_head(revision)
    named = ((name, instance) for name, instances in revision.attrs.items() for instance in instances)
    for offset, (name, instance) in islice(enumerate(named, first), max(start - first, 0), None):
        yield _event(revision, offset, head | {CORE.compact(name): [_rendered(instance, revision.at)]})


def _event(revision: Revision, offset: int, data: dict[str, Any]) -> Event:
    return Event(offset, revision.at, revision.operation, CORE.compact(revision.types[0]), revision.id, data)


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
        return stream in record.topic.split()
    if stream == TEMPORAL_TOPIC:
        return bool(record.attrs) and record.operation != "expire"
    return record.effect != HISTORY_ONLY and stream in (ALL_ENTITIES, BY_EFFECT[record.effect])


def _rendered_change(revision: Revision) -> dict[str, Any]:
    document = _rendered_head(revision)
    for name, instances in revision.attrs.items():
        rendered = [_rendered(instance, revision.at) for instance in instances]
        document[CORE.compact(name)] = rendered if len(rendered) > 1 else rendered[0]
    if "scope" in document:
        document["scope"] = document["scope"]["value"]
    return document


def _rendered_head(revision: Revision) -> dict[str, Any]:
    return render_entity({"id": revision.id, "type": revision.types, "attrs": {}}, _VIEW)


def _rendered(instance: Instance, at: int) -> dict[str, Any]:
    rendered: dict[str, Any] = render_instance(instance, _VIEW)
    return rendered | {"deletedAt": format_instant(at)} if "deletedAt" in instance else rendered
