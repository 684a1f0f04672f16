"""The steps of compaction: flushing a head, merging segments of pages, and freeing what is deleted.

Each is bounded, runs in a thread, and leaves history whole, so a crash between two of them loses nothing.
"""

import logging
from collections import Counter
from itertools import islice
from typing import Final, NamedTuple

import numpy as np

from headrace.twins.history import tiers
from headrace.twins.history.blocks import CHUNK_WEIGHT_MIN, PAGE_WEIGHT
from headrace.twins.history.head import SIZE_MAX, EntityHead, Head
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.store import MODIFIED_LAG_MAX_US, Bounds, EntityHistory, SegmentInfo
from headrace.twins.history.unflushed import head_columns, is_replaced, new_record, series_name, update_record

_log = logging.getLogger(__name__)

_NOT_REPLACED: Final = (
    "%s: %d samples were to replace ones that are rolled up, and are left out; "
    "use `headrace twins replace-range`"
)

# While data keeps coming, a series' last chunk is written again only for this many more instances.
_BUSY_CHUNK_FROM: Final = 1024
_PAGED_WEIGHT_PER_SERIES_MAX: Final = 4096
_SEGMENTS_MAX: Final = 48
_SEGMENTS_MERGED: Final = 8
_PAGES_PER_STEP: Final = 24  # a step holds its rows several times over, at about 0.8 MiB for each page
_BLOCKS_PER_SWEEP: Final = 128
_ENTITIES_PER_READ: Final = 512
# A head with more entities than this updates only the records of those with many series.
_EXACT_ENTITIES_MAX: Final = 1024
_EXACT_FROM_SERIES: Final = 16
_DAY_US: Final = 86_400_000_000


class Merge(NamedTuple):
    segments: list[int]
    into: int


def flush(rewriter: Rewriter, head: Head, size_max: int = SIZE_MAX) -> None:
    """The head becomes one segment. A shard with a lower `size_max` flushes more often."""
    last_stored_key = rewriter.state.last_key
    is_small = sum(map(len, head.namespaces.values())) <= _EXACT_ENTITIES_MAX * size_max // SIZE_MAX
    keys: dict[int, int] = {}  # by the series' numbers in the head
    tiered: list[EntityHistory] = []
    for namespace, entities in head.namespaces.items():
        left = iter(sorted(entities))
        while ids := list(islice(left, _ENTITIES_PER_READ)):
            rewriter.reader.check()
            stored = {each.id: each for each in rewriter.reader.entities(namespace, ids, (), "", False)}
            for entity_id in ids:
                entity = entities[entity_id]
                record = stored.get(entity_id) or new_record(entity_id, entity)
                if _update(rewriter, record, entity, keys, is_small) or entity_id not in stored:
                    rewriter.update.entities[namespace, entity_id] = record
                if record.tiers:
                    tiered.append(record)
    columns, replacements = head_columns({head: keys})
    replacements = replacements.where(replacements.keys <= last_stored_key)
    if len(replacements) and tiered:
        places = {key: (record, key) for record in tiered for key, _, _ in record.tiers}
        columns, replacements, refused = tiers.without_refused(rewriter.reader, places, columns, replacements)
        for entity_id, count in Counter(places[key][0].id for key in refused.keys.tolist()).items():
            _log.warning(_NOT_REPLACED, entity_id, count)
    if len(replacements):
        rewriter.remove(rewriter.blocks_around(replacements), lambda rows: is_replaced(rows, replacements))
    rewriter.add_pages(columns.ordered(), rewriter.new_number())
    rewriter.state.flushed_before = head.end_offset


def segments_to_merge(segments: list[SegmentInfo], is_quiet: bool) -> list[int]:
    """All segments, if merging them would fill chunks. Otherwise several of similar size (size-tiered)."""
    if _weight_per_series(segments) >= (CHUNK_WEIGHT_MIN if is_quiet else _BUSY_CHUNK_FROM):
        return [each.segment for each in segments]
    by_size: dict[int, list[int]] = {}
    for each in segments:
        by_size.setdefault((each.weight // PAGE_WEIGHT).bit_length() // 3, []).append(each.segment)
    return next((alike for _, alike in sorted(by_size.items()) if len(alike) >= _SEGMENTS_MERGED), [])


def is_overdue(segments: list[SegmentInfo]) -> bool:
    """Whether merging must go before flushing. A read holds all that pages have of its series in memory."""
    return len(segments) > _SEGMENTS_MAX or _weight_per_series(segments) > _PAGED_WEIGHT_PER_SERIES_MAX


def _weight_per_series(segments: list[SegmentInfo]) -> float:
    return sum(each.weight for each in segments) / max([1, *(each.series for each in segments)])


def merge_step(rewriter: Rewriter, merge: Merge) -> bool:
    """Merges the series with the lowest keys. True if others are left."""
    count = _PAGES_PER_STEP + len(merge.segments)
    pages = rewriter.reader.pages_of(merge.segments, count + 1)
    if len(pages) <= count:
        rewriter.add(rewriter.take(pages), merge.into)
        return False
    # A series that is in pages beyond these waits for the next step, unless there is no other.
    end = max(pages[-1].key_min, pages[0].key_min + 1)
    columns = rewriter.take([page for page in pages if page.key_min < end])
    rewriter.add(columns.where(columns.keys < end), merge.into)
    rewriter.add_pages(columns[columns.keys >= end].ordered(), merge.segments[0])
    return True


def sweep_dropped(rewriter: Rewriter) -> None:
    """Frees some of the blocks of deleted series."""
    reader, state = rewriter.reader, rewriter.state
    keys = sorted(state.dropped_keys)
    if not keys:
        return
    if chunks := reader.chunks_of(keys, Bounds(), _BLOCKS_PER_SWEEP):
        rewriter.discard(chunks)
        return
    some = keys[:_BLOCKS_PER_SWEEP]
    rewriter.remove(rewriter.pages_with(some, Bounds()), lambda rows: np.isin(rows.keys, keys))
    state.dropped_keys = keys[len(some) :]


def sweep_old(rewriter: Rewriter, oldest: int) -> bool:
    """Frees some blocks that are past the retention, and returns whether there were any.

    A block that is only partly past it is rewritten a day later.
    """
    infos = rewriter.reader.stamped_before(oldest, oldest - _DAY_US, _BLOCKS_PER_SWEEP)
    rewriter.discard(info for info in infos if info.stamp_max < oldest)
    rewriter.remove([info for info in infos if info.stamp_max >= oldest], lambda rows: rows.stamps < oldest)
    return bool(infos)


def _update(
    rewriter: Rewriter, record: EntityHistory, entity: EntityHead, keys: dict[int, int], is_exact: bool
) -> bool:
    """Brings the record up to date, and adds the entity's series to `keys`. True if it must be stored."""
    is_recent = entity.last_at - record.modified_at <= MODIFIED_LAG_MAX_US
    is_changed = update_record(record, entity)
    known = {name if dataset is None else (name, dataset): key for name, dataset, key in record.series}
    for label, number in entity.series.items():
        key = known.get(label)
        if key is None:
            key, is_changed = rewriter.new_key(), True
            record.series.append((*series_name(label), key))
        keys[number] = key
    lagged, record.lags = record.lags, not is_exact and len(record.series) < _EXACT_FROM_SERIES
    return is_changed or not (lagged and record.lags and is_recent)
