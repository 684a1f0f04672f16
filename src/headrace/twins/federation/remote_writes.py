"""One write, or one batch, as a request to a context source, and what came of it."""

from typing import Any, Final

from headrace.core.turns import Turns
from headrace.twins.calls import Call, Write
from headrace.twins.federation.errors import BadGateway, error_from, json_in
from headrace.twins.federation.forwarder import Forwarder, segment
from headrace.twins.federation.outcomes import Outcome
from headrace.twins.federation.source import ContextSource
from headrace.twins.model.errors import AlreadyExists, Conflict, NgsiError
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.older_versions import LATEST, conformed
from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.outbound import Reply

_REQUESTS: Final = {
    "createEntity": ("POST", "/entities"),
    "updateEntity": ("PATCH", "/entities/{id}/attrs"),
    "appendAttrs": ("POST", "/entities/{id}/attrs"),
    "mergeEntity": ("PATCH", "/entities/{id}"),
    "replaceEntity": ("PUT", "/entities/{id}"),
    "deleteEntity": ("DELETE", "/entities/{id}"),
    "updateAttrs": ("PATCH", "/entities/{id}/attrs/{attr}"),
    "replaceAttrs": ("PUT", "/entities/{id}/attrs/{attr}"),
    "deleteAttrs": ("DELETE", "/entities/{id}/attrs/{attr}"),
}
# For a source that takes no batches (5.6.7.4 and those after it). An upsert has its own rule.
_ONE_BY_ONE: Final = {
    "createBatch": ("createEntity",),
    "updateBatch": ("appendAttrs", "updateEntity"),
    "mergeBatch": ("mergeEntity",),
    "deleteBatch": ("deleteEntity",),
}


def supports(source: ContextSource, write: Write) -> bool:
    return write.operation in source.operations or bool(_fallback_operations(source, write))


class RemoteWrites:
    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder

    async def write(self, call: Call, source: ContextSource, write: Write) -> Outcome:
        operations = (
            [write.operation] if write.operation in _REQUESTS else _fallback_operations(source, write)
        )
        outcome = Outcome(source, write, not_offered(source, write.operation))
        for operation in operations:
            if operation in source.operations:
                outcome = await self._single(call, source, write.with_(operation=operation))
                if not isinstance(outcome.error, AlreadyExists):
                    break
        return outcome

    async def write_batch(self, call: Call, source: ContextSource, writes: list[Write]) -> list[Outcome]:
        first = writes[0]
        if first.operation not in source.operations:
            return [await self.write(call, source, write) for write in writes]
        try:
            context = await self._forwarder.context_for(call, source, first.context)
            is_deletion = first.operation == "deleteBatch"
            body, turns = list[Any](), Turns()
            for write in writes:
                await turns.give_way()
                body.append(
                    write.entity_id if is_deletion else _document(write, source, context, with_id=True)
                )
            path = f"/entityOperations/{first.operation.removesuffix('Batch')}"
            reply = await self._forwarder.send(
                call, source, context, "POST", path, write_params(first, context), body
            )
            answer = _answer(reply)
        except NgsiError as error:
            return [Outcome(source, write, error) for write in writes]
        errors = {str(item.get("entityId")): _error_in(item) for item in _objects(answer, "errors")}
        created = set(map(str, answer)) if isinstance(answer, list) else None
        return [
            Outcome(
                source,
                write,
                errors.get(write.entity_id),
                created=reply.status == 201 and (created is None or write.entity_id in created),
            )
            for write in writes
        ]

    async def _single(self, call: Call, source: ContextSource, write: Write) -> Outcome:
        method, template = _REQUESTS[write.operation]
        try:
            context = await self._forwarder.context_for(call, source, write.context)
            name = context.compact(write.attribute)
            body = None
            if method != "DELETE":
                body = _document(write, source, context, with_id="attrs" not in template)
                body = body[name] if write.attribute else body
            path = template.format(id=segment(write.entity_id), attr=segment(name))
            reply = await self._forwarder.send(
                call, source, context, method, path, write_params(write, context), body
            )
            return outcome_of(source, write, reply, context)
        except NgsiError as error:
            return Outcome(source, write, error)


def not_offered(source: ContextSource, operation: str) -> Conflict:
    return Conflict(f"the source of {source.registration_id} does not offer {operation}")


def outcome_of(source: ContextSource, write: Write, reply: Reply, context: Context) -> Outcome:
    """Raises where the source refused it all."""
    answer = _answer(reply)
    outcome = Outcome(source, write, created=reply.status == 201)
    if reply.status == 207:
        for item in _objects(answer, "notUpdated"):
            outcome.refused[context.expand(str(item.get("attributeName")))] = str(item.get("reason"))
        if not outcome.refused:
            unexplained = BadGateway("the context source answered that it succeeded only in part")
            outcome.partly = next(map(_error_in, _objects(answer, "errors")), unexplained)
    return outcome


def _fallback_operations(source: ContextSource, write: Write) -> list[str]:
    names = _ONE_BY_ONE.get(write.operation, ())
    if write.operation == "upsertBatch":
        names = ("createEntity", *(("replaceEntity",) if write.replace else ("updateEntity", "appendAttrs")))
    return [
        name for name in names if name in source.operations and (write.overwrite or name != "updateEntity")
    ]


def _document(write: Write, source: ContextSource, context: Context, with_id: bool) -> dict[str, Any]:
    fragment = {member: value for member, value in write.fragment.items() if member != "id"}
    if (
        source.route.minor_version < LATEST
        and not write.attribute
        and not write.operation.startswith("merge")
    ):
        fragment = conformed(fragment, source.route.minor_version, context)
    scope = fragment.pop("scope") if isinstance(fragment.get("scope"), str) else None  # a deletion
    document = render_entity(fragment, Rendering(context, sys_attrs=True))
    if write.simplified:  # only the source knows which type of attribute each value is for
        for name, rendered in document.items():
            if isinstance(rendered, dict) and list(rendered) == ["value"]:
                document[name] = rendered["value"]
    return ({"id": write.entity_id} if with_id else {}) | document | ({"scope": scope} if scope else {})


def write_params(write: Write, context: Context) -> dict[str, str]:
    options = {
        "noOverwrite": not write.overwrite,
        "update": write.operation == "upsertBatch" and not write.replace,
        "keyValues": write.simplified,
    }
    params = {
        "options": ",".join(name for name, is_set in options.items() if is_set),
        "type": write.types.text(context) if write.types else None,
        "datasetId": write.dataset_id,
        "deleteAll": "true" if write.delete_all else None,
        "lang": write.lang,
        "observedAt": write.observed_at,
    }
    return {name: value for name, value in params.items() if value}


def _answer(reply: Reply) -> Any:
    if not 200 <= reply.status < 300:
        raise error_from(reply.status, json_in(reply))
    return json_in(reply)


def _objects(answer: Any, member: str) -> list[dict[str, Any]]:
    items = answer.get(member) if isinstance(answer, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _error_in(item: dict[str, Any]) -> NgsiError:
    problem = item.get("error")
    return error_from(problem.get("status") if isinstance(problem, dict) else None, problem)
