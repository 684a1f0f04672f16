"""History as flat rows in the order of time, which dashboards and data frames read as they are."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Final, NamedTuple

import numpy as np

from headrace.twins.history import traits
from headrace.twins.history.aggregation import aggregate
from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.columns import NO_ROWS, Array, Columns, concatenated, run_starts
from headrace.twins.history.points import INSTANCES_PER_ANSWER
from headrace.twins.history.scan import Series
from headrace.twins.history.selection import Found
from headrace.twins.history.window import Period, TemporalQuery
from headrace.twins.model.entity import SCOPE
from headrace.twins.model.errors import TooManyResults
from headrace.twins.model.jsonld.context import CORE

Labels = tuple[str, str, str | None]  # the entity, the attribute and the datasetId
Chosen = list[tuple[Found, Series]]

SERIES_MAX: Final = 10_000

_TIMES_PER_CHUNK: Final = 16  # by which an export estimates where a chunk's instances lie
_DAY_MS: Final = 86_400_000
_ROUND_BUCKETS_MS: Final = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 500),
    *(unit * count for unit in (1000, 60_000) for count in (1, 2, 5, 10, 15, 30)),
    *(3_600_000 * count for count in (1, 2, 3, 6, 12, 24)),
)


class Table(NamedTuple):
    period: Period | None  # None if the rows are samples
    labels: list[Labels]
    series: Array  # for each row, its index in `labels`
    times: Array
    samples: Columns = NO_ROWS
    results: dict[str, list[Any]] = {}  # of buckets, by method; None where that gives nothing


def chosen_series(entities: Iterable[Found], names: frozenset[str]) -> Iterator[tuple[Found, Series]]:
    """`names` are the attributes; empty means all."""
    return ((found, each) for found in entities for each in found.series_among(names) if each.name != SCOPE)


def answer_table(
    entities: Iterable[Found], names: frozenset[str], window: TemporalQuery, points: int | None
) -> Table:
    """Within the limits of one answer. `points` bounds, roughly, the rows of a series."""
    chosen = list(islice(chosen_series(entities, names), SERIES_MAX + 1))
    if len(chosen) > SERIES_MAX:
        raise TooManyResults(f"over {SERIES_MAX} series; name fewer entities or attributes")
    if points is not None:
        window = replace(window, period=_fitting_period(chosen, points))
    return table(chosen, window, INSTANCES_PER_ANSWER)


def table(chosen: Chosen, window: TemporalQuery, rows_max: float = math.inf) -> Table:
    labels = [(found.record.id, CORE.compact(series.name), series.dataset_id) for found, series in chosen]
    if window.period is None:
        samples = _samples(chosen, rows_max)
        return Table(None, labels, samples.keys, samples.times, samples)
    starts, left = [NO_ROWS.times], rows_max
    results: dict[str, list[Any]] = {method: [] for method in window.methods}
    for found, series in chosen:
        # Buckets count from the Unix epoch, so that they stay put while a dashboard's range slides.
        buckets = aggregate(found, series, window, 0, left, only_numbers=True)
        if buckets is None:
            raise _too_many_rows(rows_max)
        starts.append(buckets.starts)
        left -= len(buckets.starts)
        for method, values in buckets.results.items():
            results[method] += values
    times, indexes = np.concatenate(starts), np.repeat(np.arange(len(chosen)), list(map(len, starts[1:])))
    order = times.argsort(kind="stable")
    ordered = {method: list(map(values.__getitem__, order.tolist())) for method, values in results.items()}
    return Table(window.period, labels, indexes[order], times[order], results=ordered)


def export_edges(chosen: Chosen, window: TemporalQuery, rows_each: int) -> list[int]:
    """Times that cut the window into tables of about that many rows, and cut no bucket."""
    width = 1 if window.period is None else window.period.microseconds
    every_time, every_weight = [], []
    for found, series in chosen:
        for part in found.parts(series, lambda info: True):
            if isinstance(part, BlockInfo):
                times = part.time_min + (part.time_max - part.time_min) // _TIMES_PER_CHUNK * np.arange(
                    _TIMES_PER_CHUNK
                )
                rows = (part.time_max - part.time_min) // width + 1
                weight = part.weight if window.period is None else min(part.instances, rows)
            else:
                times = part.times[:: max(len(part) // 1024, 1)]
                weight = (
                    int(part.weights().sum())
                    if window.period is None
                    else len(run_starts(part.times // width))
                )
            every_time.append(times)
            every_weight.append(np.full(len(times), weight / len(times)))
    if not every_time:
        return []
    order = (times := np.concatenate(every_time)).argsort()
    cuts = times[order][run_starts(np.concatenate(every_weight)[order].cumsum() // rows_each)[1:]]
    inner = {cut for cut in (cuts - cuts % width).tolist() if cut > window.start}
    return [window.start, *sorted(inner), window.end]


def _samples(chosen: Chosen, rows_max: float) -> Columns:
    """Under the index of their series as their key."""
    parts, count = [], 0
    for index, (found, series) in enumerate(chosen):
        for part in found.parts(series, lambda info: False):
            assert isinstance(part, Columns)
            if any(traits.traits_of(shape) & traits.DELETED for shape in part.shapes):
                part = part.where(part.traits() & traits.DELETED == 0)
            parts.append(part.with_key(index))
            if (count := count + len(part)) > rows_max:
                raise _too_many_rows(rows_max)
    samples = concatenated(parts)
    order = samples.times.argsort(kind="stable")
    times, keys = samples.times[order], samples.keys[order]
    if ((times[1:] == times[:-1]) & (keys[1:] == keys[:-1])).any():
        order = np.lexsort((samples.ordinals, samples.stamps, samples.keys, samples.times))
    return samples[order]


def _fitting_period(chosen: Chosen, points: int) -> Period | None:
    times, count_max = [], 0
    for found, series in chosen:
        count = 0
        for part in found.parts(series, lambda info: True):
            if isinstance(part, BlockInfo):
                times += [part.time_min, part.time_max]
                count += part.instances
            else:
                times += [int(part.times[0]), int(part.times[-1])]
                count += len(part)
        count_max = max(count_max, count)
    if count_max <= points:
        return None
    least_ms = (max(times) - min(times)) // 1000 // points + 1
    whole_days_ms = (least_ms // _DAY_MS + 1) * _DAY_MS
    return Period(0, 1000 * next((each for each in _ROUND_BUCKETS_MS if each >= least_ms), whole_days_ms))


def _too_many_rows(rows_max: float) -> TooManyResults:
    return TooManyResults(f"over {rows_max} rows; shorten the range, use longer buckets, or export them")
