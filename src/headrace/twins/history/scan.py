"""Reads series from their chunks, the pages and the heads together. It runs in a thread, and never writes."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, repeat
from operator import attrgetter
from typing import Final, NamedTuple

import msgspec
import numpy as np

from headrace.twins.history import tiers, traits
from headrace.twins.history.blocks import BlockInfo, decode_block
from headrace.twins.history.columns import NO_ROWS, Array, Columns, concatenated
from headrace.twins.history.head import EntityHead, Head
from headrace.twins.history.rewriting import with_data
from headrace.twins.history.rollups import TierBuckets
from headrace.twins.history.store import MODIFIED_LAG_MAX_US, Bounds, EntityHistory, HistoryReader
from headrace.twins.history.unflushed import head_columns, is_replaced, new_record, series_name, update_record
from headrace.twins.history.window import ANY_TIME, FAR_FUTURE, FAR_PAST
from headrace.twins.model import expiry
from headrace.twins.model.entity import DEFAULT_DATASET
from headrace.twins.model.times import parse_instant

Span = tuple[int, int]  # the start is included, and the end is not

SERIES_PER_PREFETCH: Final = 1024

_ENTITIES_PER_READ: Final = 256
_CHUNKS_PREFETCHED_PER_SERIES: Final = 32
# For each time property, the traits of which an instance needs one to have such a time (4.11).
_NEEDED_TRAITS: Final = {"observedAt": traits.OBSERVED, "deletedAt": traits.DELETED}
_id_of: Final = attrgetter("id")


class InstanceRange(NamedTuple):
    """Selects the instances whose *moment*, which is the value of `time_property`, is in one of the spans."""

    time_property: str = ANY_TIME
    spans: tuple[Span, ...] = ((FAR_PAST, FAR_FUTURE),)  # in order

    @property
    def is_by_stamp(self) -> bool:
        return self.time_property not in (ANY_TIME, "observedAt")

    def holds(self, first: int, last: int) -> bool:
        for start, end in self.spans:  # noqa: SIM110 (it runs for each chunk, and `any` takes thrice as long)
            if start <= first and last < end:
                return True
        return False

    def within(self, span: Span) -> "InstanceRange":
        cut = ((max(start, span[0]), min(end, span[1])) for start, end in self.spans)
        return self._replace(spans=tuple((start, end) for start, end in cut if start < end))

    def bounds_of(self, info: BlockInfo) -> tuple[int, int]:
        return (info.stamp_min, info.stamp_max) if self.is_by_stamp else (info.time_min, info.time_max)

    def moments(self, columns: Columns) -> Array:
        if self.time_property == "modifiedAt" and (columns.traits() & traits.EDITED).any():
            edits = np.array([msgspec.json.decode(shape).get("modifiedAt", 0) for shape in columns.shapes])
            return np.asarray(np.maximum(columns.stamps, edits[columns.shape_indexes]))
        return columns.stamps if self.is_by_stamp else columns.times


class ReadSnapshot(NamedTuple):
    """When a read began, and what was then in memory."""

    now: int
    oldest: int  # what was recorded earlier is hidden, whether or not it is deleted yet
    heads: list[Head]
    last_stamp: int


@dataclass(slots=True, eq=False)
class Series:
    """The instances of one attribute that share a datasetId."""

    name: str
    dataset_id: str | None
    key: int = 0  # 0 until it is first flushed
    heads: list[tuple[Head, int]] = field(default_factory=list)  # each with its number there
    tiered: EntityHistory | None = None  # its entity's record, if that has tiers
    # What `SeriesScanner.prefetch` found, and for which range.
    range: InstanceRange | None = None
    recent: Columns = NO_ROWS  # from pages and heads, in order, under the series' place in that call
    superseding: Columns = NO_ROWS  # its instances in heads that take the place of stored ones
    chunks: list[BlockInfo] | None = None

    def is_among(self, datasets: Collection[str] | None) -> bool:
        """None is all of them."""
        return datasets is None or (self.dataset_id or DEFAULT_DATASET) in datasets


class SeriesScanner:
    def __init__(
        self, reader: HistoryReader, namespace: str, snapshot: ReadSnapshot, flushed_before: int | None = None
    ) -> None:
        """Heads from before that offset are left out. By default it is that of the reader's shard."""
        self.check = reader.check
        self.now = snapshot.now
        self._reader = reader
        self._namespace = namespace
        self._snapshot = snapshot
        if flushed_before is None:  # a head may have been flushed since the read began
            flushed_before = reader.state().flushed_before
        unflushed = [head for head in snapshot.heads if head.first_offset >= flushed_before]
        self._heads = {head: head.namespaces[namespace] for head in unflushed if namespace in head.namespaces}

    def entities(
        self,
        ids: Collection[str] | None,
        types: Collection[str] = (),
        after: str = "",
        descending: bool = False,
    ) -> Iterator[EntityHistory]:
        """The records in the order of their ids, expired ones included. It may skip those of other types."""
        if ids is not None:
            yield from self._named(sorted(set(ids), reverse=descending), after, descending)
            return
        # A head may give a stored entity one of the types, so those are read whatever their stored types.
        unflushed = sorted(
            {each for held in self._heads.values() for each in held.copy()}, reverse=descending
        )
        named = self._named(unflushed, after, descending)
        stored = self._reader.entities(self._namespace, None, types, after, descending)
        for _, same in groupby(heapq.merge(named, stored, key=_id_of, reverse=descending), _id_of):
            self.check()
            yield next(same)

    def _with_heads(self, record: EntityHistory | None, entity_id: str) -> EntityHistory | None:
        for _, entity in self._heads_of(entity_id):
            record = record or new_record(entity_id, entity)
            update_record(record, entity)
            record.lags = False
        return record

    def is_expired(self, record: EntityHistory) -> bool:
        """Whether it expired (4.22), or holds nothing that was recorded within the retention."""
        now, oldest = self._snapshot[:2]
        if record.expires_at is not None and parse_instant(record.expires_at) <= now:
            return True
        if record.modified_at >= oldest:
            return False
        return record.modified_at + MODIFIED_LAG_MAX_US < oldest or self.modified_at(record) < oldest

    def modified_at(self, record: EntityHistory) -> int:
        since = InstanceRange("modifiedAt", ((record.modified_at, FAR_FUTURE),))
        series = self.series_of(record) if record.lags else []
        newest = [next(self.in_order(each, since, backwards=True), NO_ROWS) for each in series]
        return int(concatenated(newest).stamps.max(initial=record.modified_at))

    def series_of(self, record: EntityHistory) -> list[Series]:
        tiered = record if record.tiers else None
        found = {
            (name, dataset): Series(name, dataset, key, [], tiered) for name, dataset, key in record.series
        }
        for head, entity in self._heads_of(record.id):
            for label, number in entity.series.copy().items():
                name = series_name(label)
                (found.get(name) or found.setdefault(name, Series(*name))).heads.append((head, number))
        return list(found.values())

    def prefetch(self, series: Iterable[Series], wanted: InstanceRange) -> None:
        """Pages and heads are decoded once for many series, and the store is asked about them together."""
        missing = sorted((each for each in series if each.range != wanted), key=attrgetter("key"))
        for start in range(0, len(missing), SERIES_PER_PREFETCH):
            self._prefetch(missing[start : start + SERIES_PER_PREFETCH], wanted)

    def parts(
        self,
        series: Series,
        wanted: InstanceRange,
        is_enough: Callable[[BlockInfo], bool],
        backwards: bool = False,
    ) -> Iterator[Columns | BlockInfo]:
        """What is in pages and heads, and then the chunks.

        A chunk that is wholly in the range is not decoded if its description `is_enough`.
        """
        self.prefetch([series], wanted)
        if len(series.recent):
            yield series.recent
        chunks = self._chunks(series, wanted, backwards)
        for is_described, infos in groupby(
            chunks, lambda info: self._is_whole(series, info, wanted) and is_enough(info)
        ):
            if is_described:
                yield from infos
            else:
                decoded = (self._decoded(series, *each, wanted) for each in with_data(self._reader, infos))
                yield from filter(len, decoded)

    def by_time(
        self,
        series: Series,
        wanted: InstanceRange,
        span: Span,
        is_enough: Callable[[BlockInfo], bool],
        backwards: bool = False,
    ) -> Iterator[Columns | BlockInfo]:
        """As `parts`, for a span within a range of times, in parts that do not overlap and come in order."""
        self.prefetch([series], wanted)
        wanted = wanted.within(span)
        if not wanted.spans:
            return
        recent = series.recent[slice(*series.recent.times.searchsorted(span))]
        times = recent.times.tolist()
        low, high = 0, len(times)  # the recent rows that are yet to come

        def is_described(info: BlockInfo) -> bool:
            is_alone = not times or bisect_left(times, info.time_min) == bisect_right(times, info.time_max)
            return is_alone and self._is_whole(series, info, wanted) and is_enough(info)

        for is_kept, infos in groupby(self._chunks(series, wanted, backwards), is_described):
            for info, data in zip(infos, repeat(b"")) if is_kept else with_data(self._reader, infos):
                first = end = 0
                if low < high:
                    first = bisect_left(times, info.time_min, low, high)
                    end = bisect_right(times, info.time_max, low, high)
                    passed = (end, high) if backwards else (low, first)
                    low, high = (low, first) if backwards else (end, high)
                    if passed[0] < passed[1]:
                        yield recent[passed[0] : passed[1]]
                if is_kept:
                    yield info
                    continue
                columns = self._decoded(series, info, data, wanted)
                if first < end:
                    columns = concatenated([columns, recent[first:end]]).ordered()
                if len(columns):
                    yield columns
        if low < high:
            yield recent[low:high]

    def data_of(self, infos: list[BlockInfo]) -> Iterator[tuple[BlockInfo, bytes]]:
        """Reads the data of a few chunks that `by_time` gave."""
        self.check()
        data = self._reader.data([info.id for info in infos])
        return ((info, data[info.id]) for info in infos)

    def rollups(
        self, record: EntityHistory, series: Series, span: Span, backwards: bool
    ) -> Iterator[tuple[int, TierBuckets]]:
        """What the tiers hold around the span, the widest first, each with the width of its buckets."""
        return tiers.read(self._reader, record, series.key, *span, backwards)

    def in_order(self, series: Series, wanted: InstanceRange, backwards: bool = False) -> Iterator[Columns]:
        """The instances by moment. No two parts share a moment, and each is ascending even if `backwards`."""
        self.prefetch([series], wanted)
        waiting = _by_moment(series.recent, wanted)
        for info, data in with_data(self._reader, self._chunks(series, wanted, backwards)):
            (low, high), moments = wanted.bounds_of(info), wanted.moments(waiting)
            edge = int(moments.searchsorted(high + 1 if backwards else low))
            earlier, later = waiting[:edge], waiting[edge:]
            final, waiting = (later, earlier) if backwards else (earlier, later)
            if len(final):
                yield final
            waiting = _by_moment(concatenated([self._decoded(series, info, data, wanted), waiting]), wanted)
        if len(waiting):
            yield waiting

    def pages_around(self, keys: list[int], wanted: InstanceRange) -> list[BlockInfo]:
        """The pages that may hold instances of these series in the range. The keys are in order."""
        pages = self._reader.pages(keys[0], keys[-1], self._bounds(wanted)) if keys else []
        return [
            page
            for page in pages
            if keys[bisect_left(keys, page.key_min)] <= page.key_max and self._reaches(page, wanted)
        ]

    def instances_in(self, pages: list[BlockInfo], wanted: InstanceRange) -> Iterator[Columns]:
        """Of all their series, and with those that a head replaces."""
        for info, data in with_data(self._reader, pages):
            yield self._visible(decode_block(info.id, data), wanted)

    def few_chunks(self, keys: list[int], wanted: InstanceRange) -> dict[int, list[BlockInfo]] | None:
        """The chunks by series key, or None if there are so many that each series should read its own."""
        limit = len(keys) * _CHUNKS_PREFETCHED_PER_SERIES
        infos = self._reader.chunks_of(keys, self._bounds(wanted), limit + 1) if keys else []
        if len(infos) > limit:
            return None
        found: dict[int, list[BlockInfo]] = {}
        for info in sorted(infos, key=attrgetter("time_min", "time_max")):
            found.setdefault(info.key_min, []).append(info)
        return found

    def in_heads(self, ids: list[str]) -> set[str]:
        """Those of the entities that have changes which are not yet in blocks."""
        return {each for held in self._heads.values() for each in ids if each in held}

    def _heads_of(self, entity_id: str) -> list[tuple[Head, EntityHead]]:
        found = ((head, held.get(entity_id)) for head, held in self._heads.items())
        return [(head, each) for head, each in found if each and each.first_at <= self._snapshot.last_stamp]

    def _named(self, ids: list[str], after: str, descending: bool) -> Iterator[EntityHistory]:
        ids = [each for each in ids if each > after]
        for start in range(0, len(ids), _ENTITIES_PER_READ):
            self.check()
            some = ids[start : start + _ENTITIES_PER_READ]
            stored = {
                each.id: each for each in self._reader.entities(self._namespace, some, (), "", descending)
            }
            yield from filter(None, (self._with_heads(stored.get(each), each) for each in some))

    def _prefetch(self, series: list[Series], wanted: InstanceRange) -> None:
        """`series` are in the order of their keys."""
        keys = np.array([each.key for each in series])
        stored_keys = keys[keys > 0].tolist()
        in_heads: dict[Head, dict[int, int]] = {head: {} for head in self._heads}
        for place, each in enumerate(series):
            for head, number in each.heads:
                in_heads[head][number] = place
        unflushed, superseding = head_columns(in_heads, self._snapshot.last_stamp)
        if len(superseding):
            tiered = {place: (each.tiered, each.key) for place, each in enumerate(series) if each.tiered}
            unflushed, superseding, _ = tiers.without_refused(self._reader, tiered, unflushed, superseding)
        parts = []
        for info, data in with_data(self._reader, self.pages_around(stored_keys, wanted)):
            page = decode_block(info.id, data)
            places = keys.searchsorted(page.keys).clip(max=len(keys) - 1)
            parts.append(replace(page, keys=places).where(keys[places] == page.keys))
        paged = _without(concatenated(parts), superseding)
        recent = self._visible(concatenated([paged, unflushed]), wanted).ordered()
        superseding = superseding.ordered()
        places = np.arange(len(series) + 1)
        edges, superseding_edges = (rows.keys.searchsorted(places).tolist() for rows in (recent, superseding))
        chunks = self.few_chunks(stored_keys, wanted)
        for place, each in enumerate(series):
            each.range = wanted
            each.recent = _between(recent, *edges[place : place + 2])
            each.superseding = _between(superseding, *superseding_edges[place : place + 2])
            each.chunks = None if chunks is None else chunks.get(each.key, [])

    def _chunks(self, series: Series, wanted: InstanceRange, backwards: bool) -> Iterable[BlockInfo]:
        """The chunks that may be in range, by ascending first moment, or backwards by
        descending last moment.
        """
        self.check()
        if series.chunks is not None:
            every: Iterable[BlockInfo] = series.chunks[::-1] if backwards else series.chunks
        else:
            every = self._reader.chunks(series.key, self._bounds(wanted), backwards)
        infos = (info for info in every if self._reaches(info, wanted))
        if wanted.is_by_stamp:
            return sorted(infos, key=lambda info: -info.stamp_max if backwards else info.stamp_min)
        return infos

    def _bounds(self, wanted: InstanceRange) -> Bounds:
        start, end, oldest = wanted.spans[0][0], wanted.spans[-1][1], self._snapshot.oldest
        return Bounds(stamped_from=max(start, oldest)) if wanted.is_by_stamp else Bounds(start, end, oldest)

    def _reaches(self, info: BlockInfo, wanted: InstanceRange) -> bool:
        low, high = wanted.bounds_of(info)
        needed = _NEEDED_TRAITS.get(wanted.time_property, -1)
        return bool(info.traits & needed) and high >= wanted.spans[0][0] and low < wanted.spans[-1][1]

    def _is_whole(self, series: Series, info: BlockInfo, wanted: InstanceRange) -> bool:
        hiding = traits.EXPIRES | (traits.UNOBSERVED if wanted.time_property == "observedAt" else 0)
        if wanted.is_by_stamp or info.traits & hiding or info.stamp_min < self._snapshot.oldest:
            return False
        if (
            len(times := series.superseding.times)
            and ((times >= info.time_min) & (times <= info.time_max)).any()
        ):
            return False
        return wanted.holds(info.time_min, info.time_max)

    def _decoded(self, series: Series, info: BlockInfo, data: bytes, wanted: InstanceRange) -> Columns:
        columns = decode_block(info.id, data)
        if len(place := series.recent.keys[:1] if len(series.recent) else series.superseding.keys[:1]):
            columns = columns.with_key(int(place[0]))
        if self._is_whole(series, info, wanted):
            return columns
        return self._visible(_without(columns, series.superseding), wanted)

    def _visible(self, columns: Columns, wanted: InstanceRange) -> Columns:
        if not len(columns):
            return columns
        found, moments = columns.traits(), wanted.moments(columns)
        shown = np.logical_or.reduce([(moments >= start) & (moments < end) for start, end in wanted.spans])
        shown &= columns.stamps >= self._snapshot.oldest
        if wanted.time_property in _NEEDED_TRAITS:
            shown &= found & _NEEDED_TRAITS[wanted.time_property] != 0
        elif wanted.time_property == "createdAt":
            shown &= found & traits.DELETED == 0
        if (found & traits.EXPIRES).any():
            left = [expiry.alive(msgspec.json.decode(shape), self._snapshot.now) for shape in columns.shapes]
            shown &= np.array([shape is not None for shape in left])[columns.shape_indexes]
            shapes = [
                old if new is None else msgspec.json.encode(new)
                for old, new in zip(columns.shapes, left, strict=True)
            ]
            columns = replace(columns, shapes=shapes)
        return columns.where(shown)


def _between(columns: Columns, start: int, end: int) -> Columns:
    return columns[start:end] if start < end else NO_ROWS


def _without(columns: Columns, superseding: Columns) -> Columns:
    return columns.where(~is_replaced(columns, superseding)) if len(superseding) else columns


def _by_moment(columns: Columns, wanted: InstanceRange) -> Columns:
    if wanted.is_by_stamp:
        return columns[np.lexsort((columns.ordinals, columns.stamps, wanted.moments(columns)))]
    return columns.ordered()
