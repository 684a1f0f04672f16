"""What an editor needs before anything is saved: the schema, a first draft, and a draft's results."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta

from headrace.access.principal import Principal
from headrace.api.management.definitions import Checked, Definitions, Document, Draft, without_blanks
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.messages import checked_topic
from headrace.api.management.routes import RouteControl, Trial, Tried
from headrace.core.clock import Clock
from headrace.routes.config import RouteConfig
from headrace.routes.dry_runs.trial import TrialMessage
from headrace.routes.edgecommons.redaction import redacted
from headrace.routes.formats import payloads
from headrace.routes.items.item import Unprocessable
from headrace.routes.plan import RoutePlan
from headrace.routes.suggestions.alarm_route import alarm_route, writers_of
from headrace.routes.suggestions.twin_route import route_for_message
from headrace.sources.frames import SourceConfig
from headrace.wires.http.errors import HttpError

TRIAL_MESSAGES_MAX: Final = 20

_ONLY_IN_THE_FILE: Final = {
    "StageConfig": ["python"],
    "ScriptFile": ["file"],
    "ScriptConfig": ["file"],
    "OpcUaSource": ["security", "user", "password", "insecureLogin"],
    "ModbusSource": ["serial"],
}


class TimedTrial(Trial):
    time: Annotated[datetime | None, Meta(description="When it arrived. By default now.")] = None


class RouteDraft(Draft):
    messages: Annotated[list[TimedTrial], Meta(max_length=TRIAL_MESSAGES_MAX)] = []


class TriedDraft(Checked):
    """`subscribe` has its variables filled in. `tried` is there if it has no fault and got messages."""

    subscribe: list[str] = []
    tried: Tried | None = None


class Signal(Input):
    entity: Annotated[str, Meta(max_length=4096)]
    signal: Annotated[str, Meta(min_length=1, max_length=1024, description="Its attribute, or `signalId`.")]
    route: Annotated[str | None, Meta(description="The route that writes it. By default the likeliest.")] = (
        None
    )
    every_twin: Annotated[bool, Meta(description="Watch it on all the twins that the route writes.")] = False


class Suggesting(Input):
    message: Annotated[
        Trial | None, Meta(description="For a route that makes twins of its like. With `alarm`, an example.")
    ] = None
    alarm: Annotated[Signal | None, Meta(description="For a route with an alarm, lacking its limit.")] = None


class Suggested(View):
    """For an alarm, `writers` are the routes that may be writing the twin, the chosen one first."""

    config: Document
    writers: list[str] = []
    notes: list[str] = []


def add_route_drafts(
    api: ManagementApi,
    definitions: Definitions,
    control: RouteControl,
    plan_of: Callable[[Document, Principal], RoutePlan],
    clock: Clock,
) -> None:
    @api.route("GET", "/routes/-/schema")
    async def get_route_schema(call: ManagementCall) -> dict[str, Any]:
        """The JSON Schema of a stored route."""
        return _schema(RouteConfig)

    @api.route("POST", "/routes/-/draft/try", needs="configure")
    async def try_route_draft(call: ManagementCall, body: RouteDraft) -> TriedDraft:
        """Check a route, and run messages through it. Nothing is saved, sent or written."""
        answer = TriedDraft(**msgspec.structs.asdict(await definitions.checked(call, body)))
        if answer.config is not None and answer.fault is None:
            plan = plan_of(definitions.in_namespace(call, answer.config), call.principal)
            answer.subscribe = plan.filters
            if messages := [_message(each, clock.now_ms()) for each in body.messages]:
                answer.tried = await control.attempt(plan, messages, call.principal)
        return answer

    @api.route("POST", "/routes/-/suggest", needs="configure")
    async def suggest_route(call: ManagementCall, body: Suggesting) -> Suggested:
        """A first draft of a route, for a message or for an alarm on a signal. Nothing is saved."""
        taken = {*control.plans, *(each.name for each in definitions.editor.stored.all_current())}
        if body.message is not None and body.alarm is None:
            topic = checked_topic(body.message.topic)
            return Suggested(route_for_message(topic, body.message.data(), taken))
        if body.alarm is None:
            raise HttpError(400, "give `message` or `alarm`")
        example = None
        with suppress(Unprocessable):
            example = body.message and payloads.decode("", 0, body.message.data()).body
        writers = _writers(call, body.alarm, control.plans)
        entity = None if body.alarm.every_twin else body.alarm.entity
        config = without_blanks(alarm_route(writers[0], entity, body.alarm.signal, taken, example))
        suggested = Suggested(redacted(config), [plan.config.id for plan in writers])
        if writers[0].context.twin_config.flatten and "_" in body.alarm.signal and example is None:
            suggested.notes.append(
                "Its route flattens messages. If this signal is a nested member, "
                "give the alarm that member's key path as `value`, in place of `signal`."
            )
        return suggested


def add_source_drafts(api: ManagementApi, definitions: Definitions) -> None:
    @api.route("GET", "/sources/-/schema")
    async def get_source_schema(call: ManagementCall) -> dict[str, Any]:
        """The JSON Schema of a stored source."""
        return _schema(SourceConfig)

    @api.route("POST", "/sources/-/draft/try", needs="configure")
    async def try_source_draft(call: ManagementCall, body: Draft) -> Checked:
        """Check the settings of a source. Nothing is saved, and no connection is made."""
        return await definitions.checked(call, body)


def _message(given: TimedTrial, now_ms: int) -> TrialMessage:
    time_ms = now_ms if given.time is None else min(max(round(given.time.timestamp() * 1000), 0), now_ms)
    return TrialMessage(checked_topic(given.topic), given.data(), time_ms)


def _writers(call: ManagementCall, signal: Signal, plans: Mapping[str, RoutePlan]) -> list[RoutePlan]:
    own = (plan for plan in plans.values() if plan.config.namespace == call.namespace)
    writers = writers_of(signal.entity, signal.signal, own)
    writers.sort(key=lambda plan: plan.config.id != signal.route)
    if not writers or signal.route not in (None, writers[0].config.id):
        which = "no route writes" if signal.route is None else f"{shown(signal.route)} does not write"
        raise HttpError(404, f"{which} {shown(signal.entity)}, and an alarm watches what passes a route")
    return writers


def _schema(kind: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    for name, block in schema["$defs"].items():
        for key in _ONLY_IN_THE_FILE.get(name, ()):
            block["properties"].pop(key, None)
    return schema
