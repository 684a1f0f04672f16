"""History as flat rows, which dashboards and data frames read as they are."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Final, NamedTuple

from headrace.twins.errors import TooManyResults
from headrace.twins.history.evolution import SeriesHead
from headrace.twins.history.scan import INSTANCES_PER_ANSWER, Point, Scanner
from headrace.twins.history.selection import Found
from headrace.twins.history.shapes import unpack
from headrace.twins.history.window import Period, TemporalQuery
from headrace.twins.jsonld.context import CORE
from headrace.twins.model import SCOPE

Labels = tuple[str, str, str | None]  # the entity, the attribute and the datasetId
# A sample's cells are its value and quality. A bucket has one for each method, None if that does not apply.
Row = tuple[int, Labels, tuple[Any, ...]]

SERIES_MAX: Final = 10_000

_QUALITY: Final = CORE.expand("quality")
_DAY_MS: Final = 86_400_000
_ROUND_BUCKETS_MS: Final = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 500),
    *(unit * count for unit in (1000, 60_000) for count in (1, 2, 5, 10, 15, 30)),
    *(3_600_000 * count for count in (1, 2, 3, 6, 12, 24)),
)


class Table(NamedTuple):
    period: Period | None  # None if the rows are samples
    rows: list[Row]  # by entity, then by series, then by time


def table(
    scanner: Scanner,
    entities: Iterable[Found],
    names: frozenset[str],
    window: TemporalQuery,
    points: int | None,
) -> Table:
    """`names` are the attributes; empty means all. `points` bounds, roughly, the rows of a series."""
    every = ((found, head) for found in entities for head in found.heads(names) if head.name != SCOPE)
    series = list(islice(every, SERIES_MAX + 1))
    if len(series) > SERIES_MAX:
        raise TooManyResults(f"over {SERIES_MAX} series; name fewer entities or attributes")
    if points is not None:
        extents = [scanner.extent(head, window.start, window.end) for _, head in series]
        window = replace(window, period=_fitting_period([each for each in extents if each], points))
    rows = list(islice((row for each in series for row in _rows(*each, window)), INSTANCES_PER_ANSWER + 1))
    if len(rows) > INSTANCES_PER_ANSWER:
        raise TooManyResults(f"over {INSTANCES_PER_ANSWER} rows; shorten the range, or use longer buckets")
    return Table(window.period, rows)


def _fitting_period(extents: list[tuple[int, int, int]], points: int) -> Period | None:
    if all(count <= points for _, _, count in extents):
        return None
    span_ms = (max(last for _, last, _ in extents) - min(first for first, _, _ in extents)) // 1000
    least_ms = span_ms // points + 1
    whole_days_ms = (least_ms // _DAY_MS + 1) * _DAY_MS
    return Period(0, 1000 * next((each for each in _ROUND_BUCKETS_MS if each >= least_ms), whole_days_ms))


def _rows(found: Found, head: SeriesHead, window: TemporalQuery) -> Iterator[Row]:
    labels = found.evolution.id, CORE.compact(head.name), head.dataset_id
    if window.period is None:
        points = (point for batch in found.newest(head) for point in batch if "deletedAt" not in point[4])
        return ((point[0], labels, _sample(point)) for point in points)
    # Buckets count from the Unix epoch, so that they stay put while a dashboard's range slides.
    buckets = found.summaries(head, window, 0)
    return ((bucket.start, labels, tuple(map(bucket.result, window.methods))) for bucket in buckets)


def _sample(point: Point) -> tuple[Any, Any]:
    qualities = point[4].get("attrs", {}).get(_QUALITY)
    return unpack(point[3]), qualities[0].get("value") if qualities else None
