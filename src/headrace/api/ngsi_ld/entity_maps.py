"""Entity maps over HTTP (6.32, 6.34, 6.35), and the header by which a read names one."""

from urllib.parse import unquote

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import HttpExchange, location
from headrace.api.ngsi_ld.queries import (
    JOIN_PARAMS,
    MAP_PARAMS,
    PROJECTION_PARAMS,
    QUERY_PARAMS,
    VIEW_PARAMS,
    query_from_body,
    query_from_params,
    require_filter,
    text_of,
)
from headrace.twins.entity_maps import EntityMap
from headrace.twins.history.window import PARAMETERS, parse_temporal_query
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.members import Members
from headrace.twins.model.times import parse_duration_us, parse_instant
from headrace.twins.query.entity_query import EntityQuery
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    params = QUERY_PARAMS | PROJECTION_PARAMS | VIEW_PARAMS | JOIN_PARAMS | MAP_PARAMS
    api.route("GET", "/entityMaps", create, params)
    api.route("POST", "/entityMaps", create, params, body=dict)
    api.route("GET", "/temporal/entityMaps", create_temporal, params | PARAMETERS)
    api.route("POST", "/temporal/entityMaps", create_temporal, params, body=dict)
    api.route("GET", "/entityMaps/{id}", retrieve)
    api.route("PATCH", "/entityMaps/{id}", update, body=dict)
    api.route("DELETE", "/entityMaps/{id}", delete)


def wants_map(x: HttpExchange) -> bool:
    if "ngsild-entitymap" in x.request.headers or ("entityMap" in x.params and x.flag("entityMap")):
        return True
    return x.body is not None and Members(x.body).flag("entityMap")


def named_map(x: HttpExchange) -> EntityMap | None:
    """The header holds the map's location, or just its id."""
    named = x.request.headers.get("ngsild-entitymap", "")
    return x.twins.entity_maps.find(x.call, unquote(named.rpartition("/")[2]))


def new_map(x: HttpExchange, query: EntityQuery | None = None) -> EntityMap:
    lifetime = text_of(x, "entityMapLifetime")
    lifetime_us = None if lifetime is None else parse_duration_us(lifetime, "entityMapLifetime")
    return x.twins.entity_maps.new(lifetime_us, query)


def keep_map(x: HttpExchange, entity_map: EntityMap) -> None:
    x.twins.entity_maps.keep(x.call, entity_map)
    x.call.entity_map = entity_map


def map_headers(x: HttpExchange) -> dict[str, str]:
    entity_map = x.call.entity_map
    return {} if entity_map is None else {"NGSILD-EntityMap": location("/entityMaps", entity_map.id)}


async def create(x: HttpExchange) -> Response:
    query = _query(x)
    entity_map = new_map(x, query)
    await x.twins.operations.fill_map(x.call, query, entity_map)
    return _created(x, entity_map)


async def create_temporal(x: HttpExchange) -> Response:
    query = _query(x)
    window = x.params if x.body is None else Members(x.body).child("temporalQ").document
    if "timerel" not in window:
        raise BadRequestData("timerel is missing; a temporal entity map needs a temporal query")
    entity_map = new_map(x)
    await x.twins.temporal.fill_map(x.call, query, parse_temporal_query(window), entity_map)
    return _created(x, entity_map)


async def retrieve(x: HttpExchange) -> Response:
    return x.reply(x.twins.entity_maps.get(x.call, x.uri()).document())


async def update(x: HttpExchange) -> Response:
    entity_map = x.twins.entity_maps.get(x.call, x.uri())
    if "expiresAt" in x.body:
        x.twins.entity_maps.expire_at(entity_map, parse_instant(x.body["expiresAt"], "expiresAt"))
    return x.no_content()


async def delete(x: HttpExchange) -> Response:
    x.twins.entity_maps.delete(x.call, x.uri())
    return x.no_content()


def _query(x: HttpExchange) -> EntityQuery:
    query = query_from_params(x) if x.body is None else query_from_body(x)
    require_filter(x, query)
    return query


def _created(x: HttpExchange, entity_map: EntityMap) -> Response:
    keep_map(x, entity_map)
    return x.reply(entity_map.document(), 201, map_headers(x))
