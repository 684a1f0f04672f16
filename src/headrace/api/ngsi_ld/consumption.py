"""Reading entities: by id (6.5.3.1), and by query in the URL (6.4.3.2) or in the body (6.23)."""

from headrace.api.ngsi_ld.answers import EntityAnswer
from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.entity_maps import keep_map, map_headers, named_map, new_map, wants_map
from headrace.api.ngsi_ld.exchange import PAGING_PARAMS, HttpExchange
from headrace.api.ngsi_ld.queries import (
    JOIN_PARAMS,
    MAP_PARAMS,
    PROJECTION_PARAMS,
    QUERY_PARAMS,
    VIEW_PARAMS,
    query_from_body,
    query_from_params,
    require_filter,
    types_of,
)
from headrace.twins.model.errors import BadRequestData, ResourceNotFound
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.q import link_depth
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    shape = VIEW_PARAMS | PROJECTION_PARAMS | JOIN_PARAMS | MAP_PARAMS | {"geometryProperty"}
    api.route("GET", "/entities/{id}", retrieve, shape | {"type"}, geojson=True)
    api.route("GET", "/entities", query_by_url, shape | QUERY_PARAMS, geojson=True)
    api.route(
        "POST", "/entityOperations/query", query_by_body, shape | PAGING_PARAMS, body=dict, geojson=True
    )


async def retrieve(x: HttpExchange) -> Response:
    entity_id, types, answer = x.uri(), types_of(x), EntityAnswer(x)
    if wants_map(x):
        await _use_map(x, EntityQuery([Selector(types, [entity_id])]))
        answer.headers |= map_headers(x)
    elif types is None and answer.can_render_packed and x.twins.forwarder.is_local(x.call):
        return x.reply(answer.encoded(await x.twins.local.retrieve_packed(x.call, entity_id)))
    entity = await x.twins.operations.retrieve(x.call, entity_id, types, answer.projection)
    x.call.require_use("read", entity)
    projection = answer.projection
    if projection.attrs and not any(name in entity["attrs"] for name in projection.attrs):  # 5.7.1.4
        raise ResourceNotFound(f"{entity_id} has none of the attributes in attrs")
    return x.reply(await answer.document([entity], as_list=False), answer.status, answer.headers)


async def query_by_url(x: HttpExchange) -> Response:
    return await _query(x, query_from_params(x))


async def query_by_body(x: HttpExchange) -> Response:
    if "temporalQ" in x.body:
        raise BadRequestData("temporalQ belongs in a query to /temporal/entityOperations/query")
    return await _query(x, query_from_body(x))


async def _query(x: HttpExchange, query: EntityQuery) -> Response:
    require_filter(x, query)
    answer = EntityAnswer(x)
    if query.q is not None:
        answer.join.check_depth(link_depth(query.q), "q")
    if wants_map(x):
        answer.status = 201 if await _use_map(x, query) else 200
        answer.headers |= map_headers(x)
    page = await x.twins.operations.query(x.call, query)
    document: object
    if page.packed is not None and answer.can_render_packed and x.call.principal.unrestricted:
        document = [answer.encoded(packed) for packed in page.packed]
    else:  # entities from context sources have not been checked against permissions yet
        entities = [entity for entity in page.entities if x.call.may_use("read", entity)]
        document = await answer.document(entities, as_list=True)
    return x.reply_page(document, page.more, page.total, answer.status, answer.headers)


async def _use_map(x: HttpExchange, query: EntityQuery) -> bool:
    """Sets the entity map that the request names, or makes one. Returns whether it made one."""
    x.call.entity_map = named_map(x)
    if x.call.entity_map is not None:
        return False
    entity_map = new_map(x, query)
    await x.twins.operations.fill_map(x.call, query, entity_map)
    keep_map(x, entity_map)
    return True
