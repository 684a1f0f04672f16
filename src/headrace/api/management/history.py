"""History as flat rows, in the order of time, which Grafana and pandas read as they are."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, field

from headrace.api.management.framework import JSON, Api, Call, Input, shown
from headrace.api.management.history_formats import ArrowFormat, TextFormat, whole_answer
from headrace.api.management.twins import Types, twin_call
from headrace.core.settings import duration_ms
from headrace.twins.facade import Twins
from headrace.twins.history.rows import Table
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, Period, TemporalQuery
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.types import parse_type_selection
from headrace.twins.write.names import attribute_name
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Response

_METHODS: Final = {
    "avg": "avg",
    "min": "min",
    "max": "max",
    "sum": "sum",
    "count": "totalCount",
    "stddev": "stddev",
}
_UNITS: Final = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
_BUCKET_MS_MAX: Final = 3650 * 86_400_000
_EPOCH: Final = datetime(1970, 1, 1)
_ARROW: Final = "application/vnd.apache.arrow.stream"
_MEDIA_TYPES: Final = {"json": JSON, "csv": "text/csv; charset=utf-8", "arrow": _ARROW}

Moment = Annotated[str, Meta(description="RFC 3339, Unix milliseconds, `now` or `now-1h`.")]


class RowsQuery(Input):
    entity: Annotated[list[str], Meta(max_length=1000, description="An id. Repeat it for more.")] = []
    type: Types = ""
    attribute: Annotated[list[str], Meta(description="Repeat it for more. By default all.")] = []
    start: Moment = field(name="from", default="")
    to: Moment = ""
    bucket: Annotated[str, Meta(description="A duration such as `5m`. Without one, a row is a sample.")] = ""
    fn: Annotated[str, Meta(description="For buckets: of avg, min, max, sum, count, stddev.")] = "avg"
    quality: Annotated[
        Literal["usable", "all"], Meta(description="`all` has buckets count BAD and STALE samples too.")
    ] = "usable"


class HistoryQuery(RowsQuery):
    points: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None,
        Meta(description="Instead of `bucket`: choose one if a series would have more rows than this."),
    ] = None
    last: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None, Meta(description="Only each series' newest samples.")
    ] = None
    format: Literal["json", "csv"] = "json"


class ExportQuery(RowsQuery):
    format: Literal["json", "csv", "arrow"] = "json"


def add_history(api: Api, twins: Twins) -> None:
    @api.route("GET", "/twins/history", media={JSON: list[dict[str, Any]], "text/csv": str})
    async def get_history(call: Call, query: HistoryQuery) -> Response:
        """History as rows of `time`, `entity`, `attribute` and `value`.

        A sample's row also has `quality`. A bucket's row has each `fn`, and the first of them as `value`.
        The header `Headrace-Bucket` names the bucket.
        """
        if query.points is not None and (query.bucket or query.last):
            raise HttpError(400, "give either points, or bucket and last")
        window = replace(_window(query, twins.gate.clock.now_ms() * 1000), last_n=query.last)
        functions = _functions(query.fn)

        def answer(table: Table) -> Response:
            headers = {"Content-Type": _MEDIA_TYPES[query.format]}
            if table.period is not None:
                bucket_ms = table.period.microseconds // 1000
                headers["Headrace-Bucket"] = next(
                    f"{bucket_ms // ms}{unit}" for unit, ms in _UNITS if not bucket_ms % ms
                )
            return Response(200, whole_answer(table, functions, query.format == "csv"), headers)

        return await twins.history.rows(twin_call(call), _selection(query), window, query.points, answer)

    @api.route(
        "GET", "/twins/history/export", media={JSON: list[dict[str, Any]], "text/csv": str, _ARROW: bytes}
    )
    async def export_history(call: Call, query: ExportQuery) -> Response:
        """The same rows as a stream, with no limit on their number or on the time that it takes."""
        window = _window(query, twins.gate.clock.now_ms() * 1000)
        functions = _functions(query.fn) if query.bucket else None
        tables = twins.history.export(twin_call(call), _selection(query), window)
        # Before the answer begins, so that a refusal has its own status.
        first = await anext(tables, None)
        if query.format == "arrow":
            writer: TextFormat | ArrowFormat = await asyncio.to_thread(ArrowFormat, functions)
        else:
            writer = TextFormat(functions, query.format == "csv")
        stream = _streamed(writer, first, tables)
        return Response(200, headers={"Content-Type": _MEDIA_TYPES[query.format]}, stream=stream)


async def _streamed(
    writer: TextFormat | ArrowFormat, table: Table | None, following: AsyncGenerator[Table, None]
) -> AsyncGenerator[bytes, None]:
    async with aclosing(following):
        if start := writer.start():
            yield start
        while table is not None:
            parts = writer.parts(table)
            while part := await asyncio.to_thread(next, parts, b""):
                yield part
            table = await anext(following, None)
        if end := writer.end():
            yield end


def _window(query: RowsQuery, now_us: int) -> TemporalQuery:
    methods = tuple(_METHODS[name] for name in _functions(query.fn))
    start = _instant("from", query.start, now_us) if query.start else FAR_PAST
    end = _instant("to", query.to, now_us) if query.to else FAR_FUTURE
    if end < start:
        raise HttpError(400, "to is earlier than from")
    return TemporalQuery(
        None, start, end, methods=methods, period=_period(query), every_quality=query.quality == "all"
    )


def _selection(query: RowsQuery) -> EntityQuery:
    ids = [entity for entity in query.entity if entity]
    if not ids and not query.type:
        raise HttpError(400, "give an entity or a type")
    types = parse_type_selection(query.type, CORE) if query.type else None
    # A signal's id does as well as the attribute name that was made of it.
    names = {each for name in query.attribute if name for each in (name, attribute_name(name))}
    return EntityQuery([Selector(types, ids)], frozenset(map(CORE.expand, names)))


def _functions(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in _METHODS:
            raise HttpError(400, f"fn: {shown(name)} is none of {', '.join(_METHODS)}")
    return names


def _period(query: RowsQuery) -> Period | None:
    if not query.bucket:
        return None
    bucket_ms = _duration_ms("bucket", query.bucket)
    if not 0 < bucket_ms <= _BUCKET_MS_MAX:
        raise HttpError(400, "bucket: it must be from 1ms to 3650d")
    return Period(0, bucket_ms * 1000)


def _duration_ms(name: str, text: str) -> int:
    try:
        return duration_ms(text[:40])
    except ValueError as error:
        raise HttpError(400, f"{name}: {error}") from None


def _instant(name: str, text: str, now_us: int) -> int:
    if text == "now":
        return now_us
    if text.startswith("now-"):
        return max(now_us - _duration_ms(name, text[4:]) * 1000, FAR_PAST)
    if re.fullmatch(r"-?[0-9]{1,15}", text):
        return int(text) * 1000
    try:
        moment = datetime.fromisoformat(re.sub(r"(T\S+) (\d\d:?\d\d)$", r"\1+\2", text))  # an unescaped +
    except ValueError:
        raise HttpError(
            400, f"{name}: {shown(text)} is not RFC 3339, Unix milliseconds or like now-1h"
        ) from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH.replace(tzinfo=UTC)
    return since // timedelta(microseconds=1)
