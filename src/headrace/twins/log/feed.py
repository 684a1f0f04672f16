"""The change streams, as views of the journal: which entries each shows, and how they are rendered."""

from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from headrace.core.turns import Turns
from headrace.twins.log.batches import TEMPORAL_TOPIC, ChangeBatch, JournalNotice, entries
from headrace.twins.log.changes import (
    APPENDED,
    CREATED,
    DELETED,
    HISTORY_ONLY,
    READING,
    UPDATED,
    Change,
    InstanceChange,
)
from headrace.twins.log.journal import READ_BATCHES_MAX, TwinJournal
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.rendering import Rendering, render_entity, render_instance
from headrace.twins.model.times import format_instant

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

_EVENTS_PER_READ: Final = 256
_READS_PER_BATCH_MAX: Final = 32  # each read decodes the whole batch, so a huge one is read in larger parts
_SPAN_BYTES_MAX: Final = 512 << 10
_VIEW: Final = Rendering(CORE)


class ChangeEvent(NamedTuple):
    offset: int
    at: int
    operation: str
    kind: str  # the entity's first type; empty for any other resource
    id: str
    data: Any


def read(
    journal: TwinJournal,
    namespace: str,
    stream: str,
    offset: int,
    done: Callable[[list[ChangeEvent], int], None],
) -> None:
    """Hands `done` a bounded run of events from `offset` on, and the offset to ask for next."""
    end = max(offset, journal.stored_end)

    def show(batches: list[ChangeBatch]) -> None:
        events: list[ChangeEvent] = []
        for batch in batches:
            events_max = max(_EVENTS_PER_READ, (batch.end - batch.first) // _READS_PER_BATCH_MAX)
            for event in _events(batch, namespace, stream, offset):
                if len(events) >= events_max:
                    done(events, event.offset)
                    return
                events.append(event)
        done(events, batches[-1].end if batches else end)

    journal.store.read(offset, READ_BATCHES_MAX, show)


async def read_span(
    journal: TwinJournal, namespace: str, stream: str, start: int, end: int
) -> tuple[list[ChangeEvent], int]:
    """The events between two offsets, and the offset that it got to. Large entries make it stop early."""
    events: list[ChangeEvent] = []
    size, turns = 0, Turns()
    while start < end and size < _SPAN_BYTES_MAX:
        batches = await journal.read(start)
        if not batches:
            return events, end
        for batch in batches:
            if batch.first >= end:
                return events, end
            for event in _events(batch, namespace, stream, start):
                if event.offset >= end:
                    break
                events.append(event)
                await turns.give_way()
            start, size = batch.end, size + len(batch.data)
    return events, min(start, end)


def seek(journal: TwinJournal, time: int, done: Callable[[int], None]) -> None:
    """Hands `done` the offset of the first entry that was made at `time` or later."""

    def bisect(low: int, high: int) -> None:
        middle = max(low, (low + high) // 2)

        def compare(found: list[ChangeBatch]) -> None:
            if not found:
                done(high)
            elif found[0].at < time:
                bisect(found[0].end, max(high, found[0].end))
            elif low < high:
                bisect(low, min(found[0].first, middle))
            else:
                done(next((at for at, entry in entries(found[0], low) if entry.at >= time), found[0].end))

        journal.store.read(middle, 1, compare)

    bisect(journal.first_offset, journal.stored_end)


def _events(batch: ChangeBatch, namespace: str, stream: str, start: int) -> Iterator[ChangeEvent]:
    for offset, entry in entries(batch, start):
        if entry.namespace not in (namespace, EVERY_NAMESPACE):
            continue
        if isinstance(entry, JournalNotice):
            if stream in entry.topic.split():
                yield ChangeEvent(offset, entry.at, entry.operation, "", entry.id, entry.document)
        elif stream == TEMPORAL_TOPIC:
            yield from _instance_events(entry, start, True)
        elif entry.effect == HISTORY_ONLY or stream not in (ALL_ENTITIES, BY_EFFECT[entry.effect]):
            continue
        elif entry.operation == READING and entry.instances:
            yield from _instance_events(entry, start, False)
        elif offset >= start:
            yield _event(entry, offset, _rendered_change(entry))


def _instance_events(change: Change, start: int, is_temporal: bool) -> Iterator[ChangeEvent]:
    head = _rendered_head(change)
    for offset, item in enumerate(change.instances, change.offset):
        if offset >= start and (item.is_recorded if is_temporal else item.is_current):
            shown = [_rendered(item)] if is_temporal else _rendered(item)
            yield _event(change, offset, head | {CORE.compact(item.name): shown})


def _event(change: Change, offset: int, data: dict[str, Any]) -> ChangeEvent:
    return ChangeEvent(offset, change.at, change.operation, CORE.compact(change.types[0]), change.id, data)


def _rendered_change(change: Change) -> dict[str, Any]:
    attributes: dict[str, list[dict[str, Any]]] = {}
    for item in change.instances:
        attributes.setdefault(CORE.compact(item.name), []).append(_rendered(item))
    document = _rendered_head(change)
    document.update({name: each if len(each) > 1 else each[0] for name, each in attributes.items()})
    if "scope" in document:
        document["scope"] = document["scope"]["value"]
    return document


def _rendered_head(change: Change) -> dict[str, Any]:
    return render_entity({"id": change.id, "type": change.types, "attrs": {}}, _VIEW)


def _rendered(item: InstanceChange) -> dict[str, Any]:
    rendered: dict[str, Any] = render_instance(item.instance(), _VIEW)
    return rendered | {"deletedAt": format_instant(item.modified_at)} if item.is_deleted else rendered
