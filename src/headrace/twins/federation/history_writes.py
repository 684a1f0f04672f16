"""Shares each write of the temporal API out between this broker and the sources (5.6.11 to 5.6.16)."""

import asyncio
from dataclasses import replace
from typing import Any, Final

from headrace.twins.calls import BatchResult, Call, Write
from headrace.twins.federation.forwarder import Forwarder, segment
from headrace.twins.federation.outcomes import Outcome, batch_result, unless_all_failed
from headrace.twins.federation.plan import WritePlan
from headrace.twins.federation.remote_writes import not_offered, outcome_of, write_params
from headrace.twins.federation.source import ContextSource
from headrace.twins.history import writes
from headrace.twins.history.service import History
from headrace.twins.history.writes import TemporalWrite
from headrace.twins.log.batches import DELETE_TEMPORAL
from headrace.twins.model.errors import NgsiError, ResourceNotFound
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.rendering import Rendering, render_entity, render_instance
from headrace.twins.query.entity_query import Selector
from headrace.twins.query.time_range import TimeRange
from headrace.twins.registry.demand import Demand, any_of

_REQUESTS: Final = {
    writes.UPSERT: ("POST", ""),
    writes.APPEND: ("POST", "/{id}/attrs"),
    writes.DELETE_ATTRIBUTE: ("DELETE", "/{id}/attrs/{attr}"),
    writes.MODIFY_INSTANCE: ("PATCH", "/{id}/attrs/{attr}/{instance}"),
    writes.DELETE_INSTANCE: ("DELETE", "/{id}/attrs/{attr}/{instance}"),
    DELETE_TEMPORAL: ("DELETE", "/{id}"),
}


class HistoryWrites:
    def __init__(self, local: History, forwarder: Forwarder) -> None:
        self._local = local
        self._forwarder = forwarder

    async def write(self, call: Call, write: TemporalWrite) -> BatchResult:
        types = write.fragment.get("type", [])
        demand = Demand([Selector(any_of(types), [write.entity_id])], time_range=TimeRange())
        whole = Write(write.operation, write.entity_id, write.fragment)
        whole.attribute, whole.dataset_id = write.attribute, write.dataset_id
        whole.delete_all = write.delete_all
        plan = WritePlan(whole, self._forwarder.writers(call, demand, write.operation))
        if not plan.parts:
            return await self._local.write(call, write)
        for source, _ in plan.parts:
            call.require("write", types or source.types)
        outcomes = [] if plan.local is None else [await self._write_here(call, write, plan.local)]
        outcomes += await asyncio.gather(
            *(self._write_there(call, source, part, write.instance_id) for source, part in plan.parts)
        )
        # A history lies wherever it was recorded, so most of those that are asked do not hold it.
        held = [outcome for outcome in outcomes if not isinstance(outcome.error, ResourceNotFound)]
        return batch_result(unless_all_failed(held or outcomes), counts_parts=True)

    async def _write_here(self, call: Call, write: TemporalWrite, part: Write) -> Outcome:
        try:
            result = await self._local.write(call, replace(write, fragment=part.fragment))
        except ResourceNotFound as error:
            return Outcome(None, part, error)
        return Outcome(None, part, created=bool(result.created))

    async def _write_there(self, call: Call, source: ContextSource, part: Write, instance_id: str) -> Outcome:
        if part.operation not in source.operations:
            return Outcome(source, part, not_offered(source, part.operation))
        method, template = _REQUESTS[part.operation]
        try:
            context = await self._forwarder.context_for(call, source)
            path = "/temporal/entities" + template.format(
                id=segment(part.entity_id),
                attr=segment(context.compact(part.attribute)),
                instance=segment(instance_id),
            )
            body = None if method == "DELETE" else _document(part, context)
            params = write_params(part, context)
            reply = await self._forwarder.send(call, source, context, method, path, params, body)
            return outcome_of(source, part, reply, context)
        except NgsiError as error:
            return Outcome(source, part, error)


def _document(write: Write, context: Context) -> Any:
    view = Rendering(context, sys_attrs=True)
    attributes = {
        context.compact(name): [
            render_instance({k: v for k, v in instance.items() if k != "deletedAt"}, view)
            for instance in instances
        ]
        for name, instances in write.fragment["attrs"].items()
    }
    if write.operation == writes.MODIFY_INSTANCE:
        return attributes[context.compact(write.attribute)][0]
    return render_entity({**write.fragment, "attrs": {}}, view) | attributes
