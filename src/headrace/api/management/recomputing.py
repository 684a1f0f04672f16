"""Running a range of history through a route again."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from itertools import groupby
from typing import Annotated, Any, Final, Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec import Meta, field

from headrace.api.management.corrections import attribute_names, span_of
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.history_query import Moment
from headrace.api.management.twins import Types, twin_call
from headrace.core.reading import is_usable
from headrace.core.settings import ConfigError
from headrace.core.turns import Turns
from headrace.routes.dry_runs.recomputation import Recomputation, RecomputationError
from headrace.routes.edgecommons import uns
from headrace.sources.signal_updates import SignalUpdates, timestamp
from headrace.twins import calls
from headrace.twins.facade import Twins
from headrace.twins.history import traits
from headrace.twins.history.corrections import Replacement, TimeSpan, in_parts
from headrace.twins.history.rows import ReportTable
from headrace.twins.history.window import FAR_FUTURE, TemporalQuery
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import unpack
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.types import parse_type_selection
from headrace.wires.http.errors import HttpError

_READINGS_PER_COMMIT: Final = 10_000
_SIGNAL_ID: Final = CORE.expand("signalId")

# Of a route's id, its namespace and a span. None if there is no such route.
NewRecomputation = Callable[[str, str, TimeSpan], Awaitable[Recomputation | None]]


class Recomputing(Input, kw_only=True):
    route: str
    entity: Annotated[list[str], Meta(max_length=1000, description="The twins that hold its input.")] = []
    type: Types = ""
    attribute: Annotated[list[str], Meta(min_length=1, max_length=1000, description="Its input.")]
    start: Moment = field(name="from")
    to: Moment
    topic: Annotated[
        str, Meta(description="Of the messages, with `{device}` and `{signal}`. By default a replay's.")
    ] = ""
    payload: Annotated[
        Literal["signalUpdate", "flat"], Meta(description="`flat` is one object for each twin and time.")
    ] = "signalUpdate"
    time_member: Annotated[str, Meta(description="The member of a flat payload that holds the time.")] = ""
    dry_run: Annotated[bool, Meta(description="Count, and change nothing.")] = False


class RecomputedSeries(View):
    entity: str
    attribute: str


class Recomputed(View):
    """Counts of samples. `failed` are messages that the route would have kept as dead letters."""

    read: int
    written: int
    replaced: int
    failed: int
    first_failure: str | None
    series: list[RecomputedSeries]


class _Sample(NamedTuple):
    time_us: int
    entity: str
    instance: str  # of the controller
    signal: str
    value: Any
    quality: Any
    unit: str | None


def add_recomputing(api: ManagementApi, twins: Twins, new_recomputation: NewRecomputation) -> None:
    @api.route("POST", "/twins/history/recompute", needs="write")
    async def recompute_history(call: ManagementCall, body: Recomputing) -> Recomputed:
        """Run a range of history through a copy of a route, and replace what the route wrote for it."""
        call.require("write", "management", "routes")
        span = span_of(body.start, body.to, twins.gate.clock.now_ms() * 1000)
        if not body.entity and not body.type:
            raise HttpError(400, "give an entity or a type")
        try:
            run = await new_recomputation(body.route, call.namespace, span)
            if run is None:
                raise HttpError(404, f"there is no route {shown(body.route)}")
            read, inputs = await _feed(twins, twin_call(call), body, run)
            replacements = await run.replacements()
        except (RecomputationError, ConfigError) as error:
            raise HttpError(409, str(error)) from None
        if run.failures and not any(each.readings for _, each in replacements):
            raise HttpError(409, f"the route wrote nothing, and failed at {run.first_failure}")
        for namespace, each in replacements:
            _check_output(call, namespace, each, inputs)
        replaced = 0
        for namespace, whole in () if body.dry_run else replacements:
            for part in in_parts(whole, _READINGS_PER_COMMIT):
                replaced += await twins.corrections.replace(calls.Call(namespace, CORE, call.principal), part)
        written = sum(len(each.readings) for _, each in replacements)
        call.audit_action, call.audit_target = "history.recompute", body.route
        call.audit_detail = f"{body.start} to {body.to}: " + (
            "a dry run" if body.dry_run else f"{written} samples"
        )
        names = {(each.entity_id, CORE.compact(name)) for _, each in replacements for name, _ in each.series}
        series = [RecomputedSeries(*each) for each in sorted(names)]
        return Recomputed(read, written, replaced, run.failures, run.first_failure, series)


async def _feed(
    twins: Twins, call: calls.Call, body: Recomputing, run: Recomputation
) -> tuple[int, set[tuple[str, str]]]:
    """Returns the number of samples, and the entity and attribute of each series that they came from."""
    selector = Selector(parse_type_selection(body.type, CORE) if body.type else None, body.entity)
    query = EntityQuery([selector], attribute_names(body.attribute))
    raw_from = await twins.retention.raw_from(call.namespace, selector, query.attrs)
    if run.input_span.start < raw_from:
        raise RecomputationError(
            f"the route needs samples from {timestamp(run.input_span.start)} on, "
            f"and the retention rules keep them only from {timestamp(raw_from)}"
        )
    messages, turns = _Messages(body, run), Turns()
    count, last_us, inputs = 0, -FAR_FUTURE, set[tuple[str, str]]()
    async with aclosing(twins.history.export(call, query, TemporalQuery(None, *run.input_span))) as tables:
        async for table in tables:
            if table.resolution_us and len(table.times):
                raise RecomputationError("a part of that range has just been rolled up")
            inputs.update((entity, attribute) for entity, attribute, _ in table.labels)
            count += len(table.times)
            for time_us, same in groupby(_samples(table), lambda sample: sample.time_us):
                if time_us < last_us:  # an export goes through its range again for each thousand series
                    raise RecomputationError("that is over 1000 series; name fewer entities or attributes")
                last_us = time_us
                for topic, payload in messages.of(list(same)):
                    await run.feed(time_us, topic, payload)
                    await turns.give_way()
    if not count:
        raise HttpError(404, "history has no sample of those attributes in that range")
    return count, inputs


def _check_output(
    call: ManagementCall, namespace: str, output: Replacement, inputs: set[tuple[str, str]]
) -> None:
    calls.Call(namespace, CORE, call.principal).require("write", [CORE.expand(output.entity_type)])
    for name, _ in output.series if namespace == call.namespace else ():
        if (output.entity_id, CORE.compact(name)) in inputs:
            raise HttpError(
                409, f"the route writes {CORE.compact(name)} of {output.entity_id}, which is its input here"
            )


def _samples(table: ReportTable) -> Iterator[_Sample]:
    for start in range(0, len(table.times), 1024):
        columns = table.samples[start : start + 1024]
        shapes = [msgspec.json.decode(shape) for shape in columns.shapes]
        rows = columns.times.tolist(), columns.keys.tolist(), columns.shape_indexes.tolist(), columns.values()
        for time_us, series, index, value in zip(*rows, strict=True):
            (entity, attribute, dataset_id), shape = table.labels[series], shapes[index]
            signal = shape.get("attrs", {}).get(_SIGNAL_ID, [{"value": attribute}])[0].get("value", attribute)
            instance = (dataset_id or "main").removeprefix("urn:ngsi-ld:Dataset:")
            quality, unit = traits.quality_in(shape), shape.get("unitCode")
            yield _Sample(time_us, entity, unquote(instance), str(signal), unpack(value), quality, unit)


class _Messages:
    """Samples as their device would have sent them. The device is the last part of the twin's id."""

    def __init__(self, body: Recomputing, run: Recomputation) -> None:
        self._body = body
        self._run = run
        self._updates: dict[tuple[str, str], SignalUpdates] = {}
        self._topics: dict[str, str] = {}

    def of(self, samples: list[_Sample]) -> Iterator[tuple[str, bytes]]:
        """They share their time."""
        if self._body.payload == "signalUpdate":
            yield from map(self._signal_update, samples)
            return
        for entity, own in groupby(samples, lambda sample: sample.entity):
            flat = {sample.signal: sample.value for sample in own if is_usable(sample.quality)}
            time = {self._body.time_member: timestamp(samples[0].time_us)} if self._body.time_member else {}
            if not self._body.topic:
                raise HttpError(400, "a flat payload needs the topic of its messages")
            if flat:
                yield self._given_topic(entity, ""), msgspec.json.encode(flat | time)

    def _signal_update(self, sample: _Sample) -> tuple[str, bytes]:
        updates = self._updates.get(source := (sample.entity, sample.instance))
        if updates is None:
            component, _, instance = sample.instance.rpartition(":")
            device, component = uns.sanitise(_device(sample.entity)), uns.sanitise(component or "replay")
            try:
                updates = self._updates[source] = SignalUpdates(
                    device, component, uns.sanitise(instance), str(source)
                )
            except ValueError as error:
                raise RecomputationError(f"{sample.entity}: {error}") from None
        fields = {"value": sample.value, "sourceTs": timestamp(sample.time_us)}
        fields |= {} if sample.quality is None else {"quality": sample.quality}
        usual, payload = updates.next(sample.signal, fields, sample.unit)
        if usual not in self._topics:
            given = self._given_topic(sample.entity, usual.rpartition("/")[2])
            self._topics[usual] = given or self._run.topic_for(usual)
        return self._topics[usual], payload

    def _given_topic(self, entity: str, signal: str) -> str:
        return self._body.topic.replace("{device}", _device(entity)).replace("{signal}", signal)


def _device(entity_id: str) -> str:
    return unquote(entity_id.rpartition(":")[2])
