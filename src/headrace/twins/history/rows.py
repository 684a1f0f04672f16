"""History as flat rows, which dashboards and data frames read as they are."""

from collections.abc import Iterable, Iterator
from typing import Any

from headrace.twins.history.aggregation import summaries
from headrace.twins.history.evolution import SeriesHead
from headrace.twins.history.scan import Point
from headrace.twins.history.selection import Found
from headrace.twins.history.shapes import unpack
from headrace.twins.history.window import TemporalQuery
from headrace.twins.jsonld.context import CORE, Context
from headrace.twins.model import SCOPE
from headrace.twins.times import format_instant

Row = dict[str, Any]

_QUALITY = CORE.expand("quality")


def flat_rows(
    entities: Iterable[Found], names: frozenset[str], window: TemporalQuery, context: Context
) -> Iterator[Row]:
    """By entity, then by series, then by time. `names` are the attributes; empty means all."""
    for found in entities:
        for head in found.heads(names):
            if head.name != SCOPE:
                labels = {
                    "entity": found.evolution.id,
                    "attribute": context.compact(head.name),
                    "datasetId": head.dataset_id,
                }
                for time, cells in _cells(found, head, window):
                    yield {"time": format_instant(time), **labels, **cells}


def _cells(found: Found, head: SeriesHead, window: TemporalQuery) -> Iterator[tuple[int, Row]]:
    batches = found.newest(head)
    if window.period is None:
        return (
            (point[0], _sample(point)) for batch in batches for point in batch if "deletedAt" not in point[4]
        )
    # Buckets count from the Unix epoch, so that they stay put while a dashboard's range slides.
    buckets = summaries(batches, 0, window.end, window.period, window.methods)
    return (
        (bucket.start, {method: bucket.result(method) for method in window.methods}) for bucket in buckets
    )


def _sample(point: Point) -> Row:
    qualities = point[4].get("attrs", {}).get(_QUALITY)
    return {"value": unpack(point[3]), "quality": qualities[0].get("value") if qualities else None}
