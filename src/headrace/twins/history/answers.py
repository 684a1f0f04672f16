"""The temporal representations (4.5.6 to 4.5.9, 4.5.19), cut to a page where they are too long (6.3.10)."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, Final

from headrace.twins.documents import Document
from headrace.twins.history.aggregation import aggregate
from headrace.twins.history.documents import PAIRS_MEMBER
from headrace.twins.history.points import INSTANCES_PER_ANSWER, Point, instance_of
from headrace.twins.history.scan import Series
from headrace.twins.history.selection import MatchedEntity
from headrace.twins.history.window import ANY_TIME, FAR_FUTURE, FAR_PAST, TemporalQuery, clamped_instant
from headrace.twins.model.entity import SCOPE, VALUE_MEMBER
from headrace.twins.model.errors import InvalidRequest, TooManyResults
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering, render_entity, render_instance
from headrace.twins.model.shapes import SHORTEST_SPELLING, unpack
from headrace.twins.model.times import format_instant

NORMALIZED: Final = "normalized"
CONCISE: Final = "concise"
VALUES: Final = "temporalValues"
AGGREGATED: Final = "aggregatedValues"


@dataclass(frozen=True)
class AnswerOptions:
    """The format, projection and paging that the client asks for."""

    view: Rendering
    projection: Projection
    format: str = NORMALIZED
    descending: bool = False  # the order of the entities, by id
    anchor: str | None = None  # the id at which the entities start, before any offset


@dataclass
class TemporalAnswer:
    documents: list[Document] = field(default_factory=list)
    more: bool = False  # whether more entities follow
    total: int | None = None
    next_id: str | None = None  # the first entities of the neighbouring pages
    previous_id: str | None = None
    covered: tuple[int, int] | None = None  # the range of a cut answer, in the order of paging


def answer(
    entities: list[MatchedEntity],
    window: TemporalQuery,
    shape: AnswerOptions,
    instances_per_page: int,
    cuts: list[int],
) -> TemporalAnswer:
    """`cuts` are where other brokers' answers ended early."""
    attributes = [
        (index, *chosen) for index, found in enumerate(entities) for chosen in _chosen(found, shape)
    ]
    for index, alike in groupby(attributes, itemgetter(0)):
        entities[index].prefetch([each for _, _, series in alike for each in series])
    documents = [_members(found, shape) for found in entities]
    limit = max(min(instances_per_page, INSTANCES_PER_ANSWER // max(len(attributes), 1)), 1)
    compact = shape.view.context.compact
    if shape.format == AGGREGATED:
        left = INSTANCES_PER_ANSWER
        for index, name, series in attributes:
            groups = [_aggregated(entities[index], each, compact(name), window, left) for each in series]
            left -= sum(max(len(group[method]) for method in window.methods) for group in groups if group)
            if groups := [group for group in groups if group]:
                documents[index][compact(name)] = groups[0] if len(groups) == 1 else groups
        return TemporalAnswer(documents)
    pages = [
        _AttributePage(entities[index], name, series, window, limit) for index, name, series in attributes
    ]
    covered = _cut(pages, window, cuts)
    for (index, name, _), page in zip(attributes, pages, strict=True):
        if page.first is not None:
            documents[index][compact(name)] = _rendered(page, window, shape)
    return TemporalAnswer(documents, covered=covered)


class _AttributePage:
    """The first `limit` instances of one attribute, in the order of paging. Equal times are never parted."""

    def __init__(
        self, found: MatchedEntity, name: str, series: list[Series], window: TemporalQuery, limit: int
    ) -> None:
        self.sign = 1 if window.last_n is None else -1
        self.points: list[Point] = []
        self.cut_at: int | None = None
        self.is_scope = name == SCOPE and found.scopes is not None
        if self.is_scope:
            self.points = (found.scopes or [])[:: self.sign][: window.last_n]
        else:
            self._read(islice(found.points(series, self.sign < 0), window.last_n), limit)
        self.first = self.points[0] if self.points else None

    def end_at(self, time: int) -> None:
        del self.points[bisect_right(self.points, self.sign * time, key=lambda point: self.sign * point[0]) :]

    def _read(self, points: Iterator[Point], limit: int) -> None:
        self.points = list(islice(points, limit))
        if len(self.points) < limit:
            return
        last = self.points[-1][0]
        for point in points:
            if point[0] != last:
                self.cut_at = last
                return
            self.points.append(point)
            if len(self.points) > INSTANCES_PER_ANSWER + limit:
                raise TooManyResults(f"over {INSTANCES_PER_ANSWER} instances of one attribute share one time")


def _cut(pages: list[_AttributePage], window: TemporalQuery, cuts: list[int]) -> tuple[int, int] | None:
    """End every attribute where the first one had to end, so that the range holds all that it claims to."""
    cuts = cuts + [page.cut_at for page in pages if page.cut_at is not None]
    if not cuts:
        return None
    earliest = min if window.last_n is None else max
    end = earliest(cuts)
    for page in pages:
        page.end_at(end)
    asked = window.start if window.last_n is None else window.end
    if asked not in (FAR_PAST, FAR_FUTURE):
        return asked, end
    return earliest([end, *(page.points[0][0] for page in pages if page.points and not page.is_scope)]), end


def _chosen(found: MatchedEntity, shape: AnswerOptions) -> Iterator[tuple[str, list[Series]]]:
    datasets = shape.projection.dataset_ids
    for name, series in found.series.items():
        if name == SCOPE and shape.format == AGGREGATED:
            continue
        if name != SCOPE:
            series = [each for each in series if each.is_among(datasets)]
        if series and shape.projection.keeps(name):
            yield name, series


def _members(found: MatchedEntity, shape: AnswerOptions) -> Document:
    return render_entity(shape.projection.apply(found.members(shape.view.sys_attrs)), shape.view)


def _rendered(page: _AttributePage, window: TemporalQuery, shape: AnswerOptions) -> Any:
    points = page.points[:: page.sign]
    if shape.format != VALUES:
        return [_instance(point, shape.view) for point in points]
    assert page.first is not None
    groups: dict[tuple[str, str | None], list[Any]] = {}
    for point in points:
        if point[3] is None:  # it has only a quality, which this format cannot show
            continue
        kind = point[4]["type"]
        groups.setdefault((kind, point[4].get("datasetId")), []).append(
            _pair(point, kind, window, shape.view)
        )
    rendered = []
    for (kind, dataset_id), pairs in (groups or {(page.first[4]["type"], None): []}).items():
        if kind == "LanguageProperty" and shape.view.languages is not None:  # 4.15
            kind = "Property"
        rendered.append(_labelled(kind, dataset_id) | {PAIRS_MEMBER[kind]: pairs})
    return rendered[0] if len(rendered) == 1 else rendered


def _instance(point: Point, view: Rendering) -> Document:
    instance = instance_of(point)
    document: Document = render_instance(instance, view)
    if "deletedAt" in instance:  # 4.5.7
        document["deletedAt"] = format_instant(instance["deletedAt"])
    return document


def _pair(point: Point, kind: str, window: TemporalQuery, view: Rendering) -> list[Any]:
    spelling = point[4].get("observedAt", SHORTEST_SPELLING)
    is_as_written = window.time_property in (ANY_TIME, "observedAt") and spelling != SHORTEST_SPELLING
    time = instance_of(point)["observedAt"] if is_as_written else format_instant(point[0])
    if kind not in ("LanguageProperty", "JsonProperty", "VocabProperty"):
        return [unpack(point[3]), time]
    member = VALUE_MEMBER[kind]
    document = render_instance({"type": kind, member: unpack(point[3])}, view)
    return [{member: document[member]} if member in document else document["value"], time]


def _labelled(kind: str, dataset_id: str | None) -> Document:
    return {"type": kind} if dataset_id is None else {"type": kind, "datasetId": dataset_id}


def _aggregated(
    found: MatchedEntity, series: Series, name: str, window: TemporalQuery, periods_max: int
) -> Document:
    """Empty if the window holds no value."""
    buckets = aggregate(found, series, window, periods_max)
    if buckets is None:
        raise TooManyResults(f"an answer holds {INSTANCES_PER_ANSWER} periods; lengthen aggrPeriodDuration")
    if not buckets.bounds:
        return {}
    bounds = [(format_instant(start), format_instant(clamped_instant(end))) for start, end in buckets.bounds]
    document = _labelled("Relationship" if buckets.is_relationship else "Property", series.dataset_id)
    # Among numbers, a period that holds only text such as "ERR" has a count and nothing else.
    is_gap = ((buckets.summaries["numbers"] == 0) & buckets.is_numeric).tolist()
    for method, values in buckets.results.items():
        if any(value is None and not gap for value, gap in zip(values, is_gap, strict=True)):  # 5.7.4.4
            raise InvalidRequest(f"aggrMethods: {method} does not apply to {name}; narrow attrs or pick")
        document[method] = [
            [value, *each] for value, each in zip(values, bounds, strict=True) if value is not None
        ]
    return document
