"""Writing whole entities (6.4, 6.5)."""

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.entity_maps import named_map
from headrace.api.ngsi_ld.exchange import HttpExchange
from headrace.api.ngsi_ld.queries import FILTER_PARAMS, query_from_params, types_of, view_of
from headrace.twins.calls import Write
from headrace.twins.model.attribute_values import DEEP_NULLS, NO_NULLS
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.expansion import attribute_iri, expand_entity, expand_fragment
from headrace.twins.model.times import parse_instant
from headrace.twins.query.documents import refuse_if_too_wide
from headrace.twins.query.q import link_depth
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    api.route("POST", "/entities", create, creates=True, body=dict)
    api.route("DELETE", "/entities", purge, FILTER_PARAMS | {"keep", "drop", "geometryProperty"})
    api.route(
        "PATCH", "/entities/{id}", merge, {"type", "format", "options", "lang", "observedAt"}, body=dict
    )
    api.route("PUT", "/entities/{id}", replace, {"type"}, body=dict)
    api.route("DELETE", "/entities/{id}", delete, {"type"})
    for method in ("PATCH", "PUT"):
        api.route(method, "/entities", without_id, only_refuses=True)


def write_of(x: HttpExchange, operation: str, fragment: Entity | None = None) -> Write:
    """A write to the entity that the path names."""
    write = Write(operation, x.uri(), fragment)
    write.types = types_of(x)
    if write.fragment.get("id", write.entity_id) != write.entity_id:
        raise BadRequestData(f"id: the body names {write.fragment['id']}, but the path {write.entity_id}")
    return write


async def carry_out(x: HttpExchange, write: Write) -> Response:
    return x.outcome(await x.twins.operations.write(x.call, write))


async def without_id(x: HttpExchange) -> Response:
    raise BadRequestData("the path lacks the entity's id")


async def create(x: HttpExchange) -> Response:
    entity = expand_entity(x.body, x.context)
    result = await x.twins.operations.write(x.call, Write("createEntity", entity["id"], entity))
    created = x.created("/entities", entity["id"])
    if result is None or not result.partial:
        return created
    response = x.outcome(result)
    response.headers |= created.headers
    return response


async def merge(x: HttpExchange) -> Response:
    simplified = view_of(x).format == "simplified"
    write = write_of(x, "mergeEntity", expand_fragment(x.body, x.context, DEEP_NULLS, simplified))
    write.simplified, write.lang, write.observed_at = (
        simplified,
        x.params.get("lang"),
        x.params.get("observedAt"),
    )
    if write.observed_at is not None:
        parse_instant(write.observed_at, "observedAt")
    return await carry_out(x, write)


async def replace(x: HttpExchange) -> Response:
    write = write_of(x, "replaceEntity", expand_fragment(x.body, x.context, NO_NULLS))
    if "type" not in write.fragment:
        raise BadRequestData("type is missing; an entity needs one")
    write.fragment["id"] = write.entity_id
    return await carry_out(x, write)


async def delete(x: HttpExchange) -> Response:
    return await carry_out(x, write_of(x, "deleteEntity"))


async def purge(x: HttpExchange) -> Response:
    query = query_from_params(x)
    refuse_if_too_wide(query, x.call.local)
    if query.q is not None and link_depth(query.q):
        raise BadRequestData("q: a purge cannot follow relationships")
    keep, drop = (
        frozenset(attribute_iri(name, x.context) for name in x.names(parameter)) or None
        for parameter in ("keep", "drop")
    )
    if keep and drop:
        raise BadRequestData("keep and drop cannot be used together")
    if "ngsild-entitymap" in x.request.headers:
        x.call.entity_map = named_map(x)
        if x.call.entity_map is None:  # going on without it would delete more than was asked
            raise BadRequestData("NGSILD-EntityMap: there is no such map, or it has expired")
    return x.outcome(await x.twins.operations.purge(x.call, query, keep, drop))
