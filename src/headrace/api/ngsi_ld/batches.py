"""The batch operations (6.14-17, 6.31). An invalid item fails alone, and the others are carried out."""

from typing import Any

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import HttpExchange, plain_json
from headrace.core.turns import Turns
from headrace.twins.calls import BatchResult, Write
from headrace.twins.model.attribute_values import DEEP_NULLS, MEMBER_NULLS, NO_NULLS
from headrace.twins.model.errors import BadRequestData, LdContextNotAvailable, NgsiError
from headrace.twins.model.expansion import expand_entity, expand_fragment
from headrace.twins.model.names import checked_uri
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    api.route("POST", "/entityOperations/create", create, creates=True, body=list)
    api.route("POST", "/entityOperations/upsert", upsert, {"options"}, creates=True, body=list)
    api.route("POST", "/entityOperations/update", update, {"options"}, body=list)
    api.route("POST", "/entityOperations/merge", merge, body=list)
    api.route("POST", "/entityOperations/delete", delete, body=list)


async def create(x: HttpExchange) -> Response:
    return await _batch(x, Write("createBatch", ""), NO_NULLS)


async def upsert(x: HttpExchange) -> Response:
    options = set(x.options(["replace", "update"]))
    if len(options) > 1:
        raise BadRequestData("options: choose one of replace and update")
    pattern = Write("upsertBatch", "")
    pattern.replace = "update" not in options
    return await _batch(x, pattern, NO_NULLS if pattern.replace else MEMBER_NULLS)


async def update(x: HttpExchange) -> Response:
    options = set(x.options(["noOverwrite"] if x.context.strict else ["noOverwrite", "update", "replace"]))
    if "replace" in options:
        if len(options) > 1:
            raise BadRequestData("options: replace cannot be used together with another")
        return await _batch(x, Write("replaceEntity", ""), NO_NULLS)
    pattern = Write("updateBatch", "")
    pattern.overwrite = "noOverwrite" not in options
    return await _batch(x, pattern, MEMBER_NULLS)


async def merge(x: HttpExchange) -> Response:
    return await _batch(x, Write("mergeBatch", ""), DEEP_NULLS)


async def delete(x: HttpExchange) -> Response:
    return await _batch(x, Write("deleteBatch", ""), NO_NULLS)


async def _batch(x: HttpExchange, pattern: Write, nulls: int) -> Response:
    if not x.body or None in x.body:
        raise BadRequestData("a batch is an array that is not empty, and holds no null")
    if len(x.body) > x.twins.config.batch_size_max:
        raise BadRequestData(
            f"a batch holds at most {x.twins.config.batch_size_max} entities; split this one"
        )
    invalid, turns = BatchResult(), Turns()
    writes = []
    unavailable: tuple[Any, NgsiError] | None = None  # so that a dead host is waited for only once
    for item in x.body:
        await turns.give_way()
        source = item.get("@context") if isinstance(item, dict) else None
        try:
            if unavailable is not None and source == unavailable[0]:
                raise unavailable[1]
            writes.append(await _write(x, item, pattern, nulls))
        except NgsiError as error:
            if isinstance(error, LdContextNotAvailable):
                unavailable = source, error
            named = item.get("id", item.get("@id")) if isinstance(item, dict) else item
            invalid.fail(named if isinstance(named, str) else "", error)
    if pattern.operation == "replaceEntity":
        result = await _replace_each(x, writes)
    else:
        with x.twins.subscriptions.shards.batch(writes):
            result = await x.twins.operations.write_batch(x.call, writes) if writes else BatchResult()
    result.errors[:0] = invalid.errors
    return plain_json(201, result.created) if result.created and not result.partial else x.outcome(result)


async def _replace_each(x: HttpExchange, writes: list[Write]) -> BatchResult:
    """The specification has no such batch, so a context source has to be asked for each entity alone."""
    result, turns = BatchResult(), Turns()
    for write in writes:
        await turns.give_way()
        call = x.call.copy()
        call.context = write.context or call.context
        try:
            outcome = await x.twins.operations.write(call, write)
        except NgsiError as error:
            result.fail(write.entity_id, error)
            continue
        if isinstance(outcome, BatchResult) and outcome.partial:
            result.errors += outcome.errors
        else:
            result.success.append(write.entity_id)
    result.success = list(dict.fromkeys(result.success))
    return result


async def _write(x: HttpExchange, item: Any, pattern: Write, nulls: int) -> Write:
    if pattern.operation == "deleteBatch":
        return pattern.with_(entity_id=checked_uri(item, "id"))
    context = await x.take_context(item) if isinstance(item, dict) else x.context
    is_whole = pattern.operation in ("createBatch", "upsertBatch", "replaceEntity")
    fragment = expand_entity(item, context, nulls) if is_whole else expand_fragment(item, context, nulls)
    if "id" not in fragment:
        raise BadRequestData("id is missing; each entity of a batch needs one")
    write = pattern.with_(entity_id=fragment["id"], fragment=fragment)
    write.context = context
    return write
