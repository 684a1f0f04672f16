"""Reads the instances of series in the order of time, a chunk's worth at once. It runs off the loop."""

import heapq
import time as system_time
from bisect import bisect_left
from collections.abc import Collection, Container, Iterator
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Final

import msgspec

from headrace.twins import expiry
from headrace.twins.history import tails
from headrace.twins.history.chunks import Chunk
from headrace.twins.history.evolution import Evolution, HistoryReader, SeriesHead, instance_id
from headrace.twins.history.shapes import join
from headrace.twins.history.totals import Slicing, Totals
from headrace.twins.history.window import ANY_TIME, TemporalQuery
from headrace.twins.model import Instance

# The time that the query is about, the series' key, the number, the packed value, the shape, and then the
# stored time and stamp. The first three order it.
Point = tuple[int, int, int, Any, Instance, int, int]
Span = tuple[int, int]  # the start is included, and the end is not

INSTANCES_PER_ANSWER: Final = 200_000

_SIFTED_SERIES_MIN: Final = 64
_SIFTED_SERIES_MAX: Final = 4096

time_of: Final = itemgetter(0)


def instance_of(point: Point) -> Instance:
    _, key, number, value, shape, time, stamp = point
    instance = join(shape, time, stamp, value)
    if key > 0:  # else it is another broker's
        instance["instanceId"] = instance_id(key, number)
    return instance


class Scanner:
    def __init__(self, reader: HistoryReader, now: int, oldest: int, deadline: float) -> None:
        self._reader = reader
        self._now = now
        self._oldest = oldest
        self._deadline = deadline

    def evolutions(
        self, namespace: str, ids: Collection[str] | None, types: Collection[str], descending: bool
    ) -> Iterator[Evolution]:
        for evolution in self._reader.evolutions(namespace, ids, types, descending):
            self._check_time()
            if not evolution.has_lapsed(self._now, self._oldest):
                yield evolution

    def sifted(
        self,
        evolutions: Iterator[Evolution],
        names: Collection[str],
        window: TemporalQuery,
        spared: Container[str],
    ) -> Iterator[Evolution]:
        """Without most of those that have no instance of `names` in the window. No names means any.

        The store is asked about many series at once, and about more each time, so a first page pays for few.
        The ids in `spared` stay, since their instances may all be another broker's.
        """
        time_property = window.time_property
        by_stamp = time_property not in (ANY_TIME, "observedAt")
        # Only an instance whose shape names one of these has such a time.
        mark = msgspec.json.encode(time_property) if time_property in ("observedAt", "deletedAt") else b""

        def has_in_tail(head: SeriesHead) -> bool:
            is_marked = head.tail is not None and mark in head.tail.shape
            return is_marked and bool(_tail_within(head, by_stamp, window.start, window.end))

        for block in _blocks(evolutions, names, spared):
            keys = [head.key for _, heads in block for head in heads]
            within = self._reader.series_within(keys, by_stamp, window.start, window.end, mark)
            for evolution, heads in block:
                if evolution.id in spared or any(head.key in within or has_in_tail(head) for head in heads):
                    yield evolution

    def batches(
        self,
        heads: list[SeriesHead],
        time_property: str,
        spans: list[Span],
        backwards: bool,
        others: list[Point],
    ) -> Iterator[list[Point]]:
        """Each batch is in order and not empty, and no two of them share a time.

        `spans` are in order too. `others` are merged in.
        """
        by_stamp = time_property not in (ANY_TIME, "observedAt")
        sign = -1 if backwards else 1

        def first_time(found: tuple[int, Chunk]) -> int:
            chunk = found[1]
            if backwards:
                return -(chunk.stamp_max if by_stamp else chunk.time_max)
            return chunk.stamp_min if by_stamp else chunk.time_min

        start, end = spans[0][0], spans[-1][1]
        of_each = [
            zip(repeat(head.key), self._reader.chunks(head.key, by_stamp, start, end, backwards))
            for head in heads
        ]
        of_each += [
            zip(repeat(head.key), _tail_within(head, by_stamp, start, end)) for head in heads if head.tail
        ]
        waiting = sorted(_within(others, spans), reverse=backwards)
        for found in heapq.merge(*of_each, key=first_time):
            self._check_time()
            # Chunks overlap where samples came late, so only what precedes this one is final.
            final = bisect_left(waiting, first_time(found), key=lambda point: sign * point[0])
            if final:
                yield waiting[:final]
            waiting = waiting[final:] + self._points(*found, time_property, spans)
            waiting.sort(reverse=backwards)
        if waiting:
            yield waiting

    def extent(self, head: SeriesHead, start: int, end: int) -> tuple[int, int, int] | None:
        """The first and last time in the span, and the count, with instances that have expired."""
        parts = []
        stored = self._reader.chunks(head.key, False, start, end, False)
        for chunk in chain(stored, _tail_within(head, False, start, end)):
            self._check_time()
            if start <= chunk.time_min and chunk.time_max < end:
                parts.append((chunk.time_min, chunk.time_max, chunk.count))
            elif times := [time for time in chunk.columns()[0] if start <= time < end]:
                parts.append((min(times), max(times), len(times)))
        if not parts:
            return None
        firsts, lasts, counts = zip(*parts, strict=True)
        return min(firsts), max(lasts), sum(counts)

    def totals(
        self, head: SeriesHead, time_property: str, span: Span, origin: int | None, width: int
    ) -> Iterator[Totals] | None:
        """None unless the store can add them up itself."""
        if time_property not in (ANY_TIME, "observedAt") or head.tail is not None:
            return None
        self._check_time()
        slicing = Slicing(*span, origin, width, self._oldest, observed_only=time_property != ANY_TIME)
        return self._reader.totals(head.key, slicing)

    def _check_time(self) -> None:
        if system_time.monotonic() > self._deadline:
            raise TimeoutError

    def _points(self, key: int, chunk: Chunk, time_property: str, spans: list[Span]) -> list[Point]:
        times, stamps, values, indexes = chunk.columns()
        shapes = [expiry.alive(msgspec.json.decode(shape), self._now) for shape in chunk.shapes]
        shape_of = [shapes[index] for index in indexes]
        moments: list[Any] = times
        if time_property not in (ANY_TIME, "observedAt") or not all(
            shape is not None and (time_property == ANY_TIME or "observedAt" in shape) for shape in shapes
        ):
            moments = list(map(moment_of, repeat(time_property), shape_of, times, stamps))
        numbers = range(chunk.first_number, chunk.first_number + chunk.count)
        points: list[Any] = list(zip(moments, repeat(key), numbers, values, shape_of, times, stamps))
        if moments is not times or chunk.stamp_min < self._oldest:
            points = [point for point in points if point[0] is not None and point[6] >= self._oldest]
        if moments is times and any(start <= chunk.time_min and chunk.time_max < end for start, end in spans):
            return points
        return _within(points, spans)


def _blocks(
    evolutions: Iterator[Evolution], names: Collection[str], spared: Container[str]
) -> Iterator[list[tuple[Evolution, list[SeriesHead]]]]:
    """Each evolution with its series of those names, if it has any or is spared."""
    block: list[tuple[Evolution, list[SeriesHead]]] = []
    count, count_max = 0, _SIFTED_SERIES_MIN
    for evolution in evolutions:
        heads = [head for head in evolution.series if not names or head.name in names]
        if heads or evolution.id in spared:
            block.append((evolution, heads))
            count += len(heads)
        if count >= count_max:
            yield block
            block, count, count_max = [], 0, min(2 * count_max, _SIFTED_SERIES_MAX)
    if block:
        yield block


def _tail_within(head: SeriesHead, by_stamp: bool, start: int, end: int) -> list[Chunk]:
    """As `HistoryReader.chunks`."""
    chunk = tails.as_chunk(head)
    if chunk is None:
        return []
    low, high = (chunk.stamp_min, chunk.stamp_max) if by_stamp else (chunk.time_min, chunk.time_max)
    return [chunk] if high >= start and low < end else []


def _within(points: list[Point], spans: list[Span]) -> list[Point]:
    return [point for start, end in spans for point in points if start <= point[0] < end]


def moment_of(time_property: str, shape: Instance | None, time: int, stamp: int) -> int | None:
    """None if the instance has expired, or has no such time (4.11)."""
    if shape is None:
        return None
    if time_property == ANY_TIME:
        return time
    if time_property == "modifiedAt":
        return int(shape.get("modifiedAt", stamp))
    if time_property == "createdAt":
        return None if "deletedAt" in shape else stamp
    if time_property not in shape:
        return None
    return time if time_property == "observedAt" else stamp
