"""History as flat rows, in the order of time, which Grafana and pandas read as they are."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Final

from headrace.api.management.framework import JSON, ManagementApi, ManagementCall
from headrace.api.management.history_formats import format_for, whole_answer
from headrace.api.management.history_query import ExportQuery, HistoryQuery, interpreted
from headrace.api.management.twins import twin_call
from headrace.core.calendars import format_length
from headrace.twins.facade import Twins
from headrace.twins.history.report_plan import SERIES_MAX
from headrace.twins.history.rows import ReportTable
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.types import parse_type_selection
from headrace.twins.write.names import attribute_name
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Response

_ARROW: Final = "application/vnd.apache.arrow.stream"
_MEDIA_TYPES: Final = {"json": JSON, "csv": "text/csv; charset=utf-8", "arrow": _ARROW}
_MEDIA: Final[dict[str, Any]] = {JSON: list[dict[str, Any]], "text/csv": str, _ARROW: bytes}
_NO_ENTITY: Final = " "  # no id has a space


def add_history(api: ManagementApi, twins: Twins) -> None:
    @api.route("GET", "/twins/history", media=_MEDIA)
    async def get_history(call: ManagementCall, query: HistoryQuery) -> Response:
        """History as rows of `time`, `entity`, `attribute` and `value`, or with a column for each signal.

        A sample's row also has `quality`. A bucket's row has each `fn`, and the first of them as `value`.
        The header `Headrace-Bucket` names the bucket, and `Headrace-Resolution` the coarsest data read.
        """
        if query.format == "arrow" and query.points is None and query.last is None:
            return await stream(call, query)
        window, report = interpreted(query, twins.gate.clock.now_ms() * 1000, query.points, query.last)

        def answer(table: ReportTable) -> Response:
            return Response(200, whole_answer(table, query.format), _headers(table, query))

        selection = await _selection(twins, call, query)
        return await twins.history.rows(twin_call(call), selection, window, report, answer)

    @api.route("GET", "/twins/history/export", media=_MEDIA)
    async def export_history(call: ManagementCall, query: ExportQuery) -> Response:
        """The same rows as a stream, with no limit on their number or on the time that it takes."""
        return await stream(call, query)

    async def stream(call: ManagementCall, query: ExportQuery) -> Response:
        window, report = interpreted(query, twins.gate.clock.now_ms() * 1000)
        tables = twins.history.export(twin_call(call), await _selection(twins, call, query), window, report)
        # Before the answer begins, so that a refusal has its own status.
        heading, first = await anext(tables), await anext(tables, None)
        body = _streamed(heading, query.format, first, tables)
        return Response(200, headers=_headers(heading, query), stream=body)


async def _streamed(
    heading: ReportTable,
    format_name: str,
    table: ReportTable | None,
    following: AsyncGenerator[ReportTable, None],
) -> AsyncGenerator[bytes, None]:
    async with aclosing(following):
        writer = await asyncio.to_thread(format_for, heading.plan, format_name)
        if start := writer.start():
            yield start
        while table is not None:
            parts = writer.parts(table)
            while part := await asyncio.to_thread(next, parts, b""):
                yield part
            table = None  # free it before the next one is read
            table = await anext(following, None)
        if end := writer.end():
            yield end


def _headers(table: ReportTable, query: ExportQuery) -> dict[str, str]:
    headers = {
        "Content-Type": _MEDIA_TYPES[query.format],
        "Headrace-Resolution": format_length(table.resolution_us) if table.resolution_us else "raw",
    }
    if (calendar := table.plan.report.calendar) is not None:
        is_named = calendar.months or query.bucket.strip().endswith("w")
        headers["Headrace-Bucket"] = query.bucket.strip() if is_named else format_length(calendar.length_us)
    return headers


async def _selection(twins: Twins, call: ManagementCall, query: ExportQuery) -> EntityQuery:
    ids = [entity for entity in query.entity if entity]
    if not ids and not query.type and not query.q:
        raise HttpError(400, "give an entity or a type, or else q")
    types = parse_type_selection(query.type, CORE) if query.type else None
    # `q` tests the twins' current state, since descriptive attributes are mostly older than the range.
    if query.q:
        asking, condition = twin_call(call), read_parameters({"q": query.q}, CORE)
        condition.selectors = [Selector(types, ids)]
        ids = await twins.local.matching_ids(asking, condition)
        if len(ids) > 10 * SERIES_MAX:
            raise HttpError(400, f"q: it matches over {10 * SERIES_MAX} twins; narrow it")
        ids = ids or [_NO_ENTITY]
    # A signal's id does as well as the attribute name that was made of it.
    names = {each for name in query.attribute if name for each in (name, attribute_name(name))}
    return EntityQuery([Selector(types, ids)], frozenset(map(CORE.expand, names)))
