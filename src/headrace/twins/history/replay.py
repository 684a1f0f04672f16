"""After a crash, brings back from the journal the history, readings and values that waited in memory."""

from headrace.twins import edits
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.evolution import HistoryStore
from headrace.twins.history.pending import Key
from headrace.twins.journal import Journal, Reading
from headrace.twins.packing import outline_of, revalued
from headrace.twins.readings.live import Live
from headrace.twins.records import DELETE_TEMPORAL, HISTORY_ONLY, Revision
from headrace.twins.store import EntityStore


def replay(journal: Journal, history: HistoryStore, backlog: Backlog, live: Live) -> None:
    lagging_from = _replay_history(journal, history, backlog, live)
    if not lagging_from:
        return
    # Only now is it known which values were not overtaken by a write of the whole entity.
    for offset, entry in journal.unfolded(with_readings=False):
        if isinstance(entry, Revision) and entry.row_lags:
            first = lagging_from.get((entry.namespace, entry.id))
            if first is not None and offset >= first:
                _write_again(live.entities.store, entry)
    for key in lagging_from:
        live.release(*key)  # the readings that are left came after those values


def _replay_history(journal: Journal, history: HistoryStore, backlog: Backlog, live: Live) -> dict[Key, int]:
    """Returns, for each entity whose row may lack some values, the offset of the first."""
    folded_before: dict[Key, int] = {}
    lagging_from: dict[Key, int] = {}

    def is_folded(key: Key, offset: int) -> bool:
        if key not in folded_before:
            evolution = history.evolution(*key)
            folded_before[key] = 0 if evolution is None else evolution.folded_before
        return offset < folded_before[key]

    def row_was_written(key: Key) -> None:
        live.forget(key)
        lagging_from.pop(key, None)

    for offset, entry in journal.unfolded():
        if isinstance(entry, Reading):
            source = journal.source(entry.source)
            if not is_folded((source.namespace, source.id), offset):
                live.replay(offset, source, entry)
            continue
        key = entry.namespace, entry.id
        if not isinstance(entry, Revision):
            if entry.operation == DELETE_TEMPORAL:  # its mark went with it, so we have just revived it
                row_was_written(key)
                backlog.discard(key)
        elif not is_folded(key, offset):
            if entry.row_lags:
                if key in live.unsettled:  # those readings were settled first, which wrote the row
                    row_was_written(key)
                lagging_from.setdefault(key, offset)
            elif entry.effect != HISTORY_ONLY:
                row_was_written(key)
            backlog.apply(entry, offset)
    return lagging_from


def _write_again(store: EntityStore, revision: Revision) -> None:
    """The row may have it already, and even later readings. What follows it is replayed too."""
    namespace, entity_id = revision.namespace, revision.id
    packed = store.packed(namespace, entity_id)
    change = None if packed is None else revalued(packed, outline_of(packed), revision.attrs, revision.at)
    if change is not None:
        store.revalue(namespace, entity_id, change)
    elif (entity := store.get(namespace, entity_id)) is not None:
        store.put(namespace, entity_id, edits.appended(entity, {"attrs": revision.attrs}, revision.at)[0])
