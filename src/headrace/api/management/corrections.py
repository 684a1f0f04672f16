"""Deleting and replacing a time range of history, and applying the retention rules."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, field

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View
from headrace.api.management.history_query import Moment, instant
from headrace.api.management.twins import Types, twin_call
from headrace.core.reading import Reading, quality_of
from headrace.twins.facade import Twins
from headrace.twins.history.corrections import READINGS_MAX, Replacement, TimeSpan, series_of
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.entity_query import Selector
from headrace.twins.query.types import parse_type_selection
from headrace.twins.write.checks import TIME_MAX_US, TIME_MIN_US, ReadingError
from headrace.twins.write.names import attribute_name
from headrace.wires.http.errors import HttpError

_Name = Annotated[str, Meta(min_length=1)]


class RangeDeletion(Input, kw_only=True):
    entity: Annotated[list[_Name], Meta(max_length=1000, description="An id. Repeat it for more.")] = []
    type: Types = ""
    attribute: Annotated[list[_Name], Meta(description="Repeat it for more. By default all.")] = []
    dataset_id: Annotated[str, Meta(description="`@none` is the plain series. By default all.")] = ""
    start: Moment = field(name="from")
    to: Moment


class GivenSample(Input):
    time: Annotated[str | int, Meta(description="RFC 3339, or Unix milliseconds.")]
    value: Any
    quality: str | int | None = None


class GivenSeries(Input):
    attribute: Annotated[_Name, Meta(description="Its name, or the signal's id.")]
    samples: Annotated[list[GivenSample], Meta(max_length=READINGS_MAX)]
    dataset_id: str = ""
    unit_code: Annotated[str, Meta(description="By default that of the twin's attribute.")] = ""


class RangeReplacement(Input):
    entity: _Name
    start: Moment = field(name="from")
    to: Moment
    series: Annotated[list[GivenSeries], Meta(min_length=1, max_length=10_000)]
    dry_run: Annotated[bool, Meta(description="Check and count, and change nothing.")] = False


class Corrected(View):
    """Counts of samples."""

    deleted: int
    written: int


class RetentionApplied(View):
    """Counts of samples."""

    rolled_up: int
    dropped: int


def add_corrections(api: ManagementApi, twins: Twins) -> None:
    def now_us() -> int:
        return twins.gate.clock.now_ms() * 1000

    @api.route("DELETE", "/twins/history", needs="write")
    async def delete_history(call: ManagementCall, query: RangeDeletion) -> Corrected:
        """Delete a time range of history. The twins keep their current values."""
        if not query.entity and not query.type:
            raise HttpError(400, "give an entity or a type")
        selector = Selector(parse_type_selection(query.type, CORE) if query.type else None, query.entity)
        names, span = attribute_names(query.attribute), span_of(query.start, query.to, now_us())
        deleted = await twins.corrections.delete(
            twin_call(call), selector, names, query.dataset_id or None, span
        )
        call.audit_action, call.audit_target = "history.delete", " ".join(query.entity) or query.type
        call.audit_detail = (
            f"{query.start} to {query.to}: {deleted} samples of {' '.join(query.attribute) or '*'}"
        )
        return Corrected(deleted, 0)

    @api.route("PUT", "/twins/history", needs="write")
    async def replace_history(call: ManagementCall, body: RangeReplacement) -> Corrected:
        """Put samples in the place of what some series of one twin hold in a time range, in one commit."""
        if sum(len(each.samples) for each in body.series) > READINGS_MAX:
            raise HttpError(400, f"one request has at most {READINGS_MAX} samples")
        asking, now = twin_call(call), now_us()
        replacement = Replacement(body.entity, span_of(body.start, body.to, now), set(), [])
        twin = await twins.local.fetch(asking.namespace, body.entity)
        for series in body.series:
            _add_series(replacement, series, {} if twin is None else twin["attrs"], now)
        deleted = await twins.corrections.replace(asking, replacement, body.dry_run)
        names = " ".join(each.attribute for each in body.series)
        call.audit_action, call.audit_target = "history.replace", body.entity
        call.audit_detail = (
            f"{body.start} to {body.to}: {deleted} samples of {names}" + body.dry_run * ", a dry run"
        )
        return Corrected(deleted, len(replacement.readings))

    @api.route("POST", "/twins/history/retention", needs="configure", per_namespace=False)
    async def apply_retention(call: ManagementCall) -> RetentionApplied:
        """Apply the retention rules now, in every namespace."""
        moved = await twins.retention.apply()
        return RetentionApplied(moved.rolled_up, moved.dropped)


def span_of(start: str, end: str, now_us: int) -> TimeSpan:
    span = TimeSpan(instant("from", start, now_us), instant("to", end, now_us))
    if span.end <= span.start:
        raise HttpError(400, "to must be later than from")
    if span.start < TIME_MIN_US or span.end > TIME_MAX_US:
        raise HttpError(400, "from and to must be within the years 1 to 9999")
    return span


def attribute_names(given: Iterable[str]) -> frozenset[str]:
    """A signal's id does as well as the attribute name that was made of it."""
    return frozenset(CORE.expand(each) for name in given for each in (name, attribute_name(name)))


def _add_series(
    replacement: Replacement, series: GivenSeries, attributes: dict[str, Any], now_us: int
) -> None:
    signal, dataset_id = series.attribute, series.dataset_id or None
    named = attributes.get(CORE.expand(signal)) or attributes.get(CORE.expand(attribute_name(signal)), ())
    held: dict[str, Any] = next((each for each in named if each.get("datasetId") == dataset_id), {})
    for original in held.get("attrs", {}).get(CORE.expand("signalId"), ()):
        signal = original["value"] if attribute_name(str(original.get("value"))) == signal else signal
    if CORE.expand(signal) in attributes and attribute_name(signal) != signal:
        raise HttpError(400, f"{signal} holds no readings; correct it through the temporal API")

    def reading(value: Any, time_us: int, quality: str | int | None) -> Reading:
        made = Reading(signal, value, time_us, None if quality is None else quality_of(quality))
        made.unit, made.dataset_id = series.unit_code or held.get("unitCode", ""), series.dataset_id
        return made

    try:
        replacement.series.add(series_of(reading(None, 0, None)))
    except ReadingError as error:
        raise HttpError(400, str(error)) from None
    replacement.readings += [
        reading(each.value, instant("time", str(each.time), now_us), each.quality) for each in series.samples
    ]
