"""The temporal API over HTTP (6.18 to 6.22, 6.24)."""

import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.entity_maps import keep_map, map_headers, named_map, new_map, wants_map
from headrace.api.ngsi_ld.exchange import PAGING_PARAMS, HttpExchange
from headrace.api.ngsi_ld.leniency import MINTAKA_PARAMS
from headrace.api.ngsi_ld.queries import (
    MAP_PARAMS,
    PROJECTION_PARAMS,
    QUERY_PARAMS,
    VIEW_PARAMS,
    projection_of,
    query_from_body,
    query_from_params,
    require_filter,
    text_of,
)
from headrace.twins.history import writes
from headrace.twins.history.answers import (
    AGGREGATED,
    CONCISE,
    NORMALIZED,
    VALUES,
    AnswerOptions,
    TemporalAnswer,
)
from headrace.twins.history.documents import expand_instances, expand_temporal
from headrace.twins.history.window import PARAMETERS, TemporalQuery, parse_temporal_query
from headrace.twins.history.writes import TemporalWrite
from headrace.twins.log.batches import DELETE_TEMPORAL
from headrace.twins.model.entity import DEFAULT_DATASET
from headrace.twins.model.errors import BadRequestData, InvalidRequest, quoted
from headrace.twins.model.expansion import attribute_iri
from headrace.twins.model.members import Members
from headrace.twins.model.names import checked_uri
from headrace.twins.model.rendering import Rendering
from headrace.twins.model.times import format_instant
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.q import link_depth
from headrace.wires.http.messages import Response

_ENTITIES = "/temporal/entities"
_FORMATS = (NORMALIZED, CONCISE, VALUES, AGGREGATED)


def add_routes(api: NgsiApi) -> None:
    shape = VIEW_PARAMS | PROJECTION_PARAMS | MAP_PARAMS | PARAMETERS
    paging = PAGING_PARAMS if api.twins.config.strict else PAGING_PARAMS | MINTAKA_PARAMS
    attribute = _ENTITIES + "/{id}/attrs/{attr}"
    api.route("POST", _ENTITIES, upsert, creates=True, body=dict)
    api.route("GET", _ENTITIES, query_by_url, shape | QUERY_PARAMS | paging)
    api.route("POST", "/temporal/entityOperations/query", query_by_body, shape | paging, body=dict)
    api.route("GET", _ENTITIES + "/{id}", retrieve, shape)
    api.route("DELETE", _ENTITIES + "/{id}", delete)
    api.route("POST", _ENTITIES + "/{id}/attrs", append, body=dict)
    api.route("DELETE", attribute, delete_attribute, {"datasetId", "deleteAll"})
    api.route("PATCH", attribute + "/{instanceId}", modify_instance, body=object)
    api.route("DELETE", attribute + "/{instanceId}", delete_instance)


async def upsert(x: HttpExchange) -> Response:
    fragment = expand_temporal(x.body, x.context)
    for name in ("id", "type"):
        if name not in fragment:
            raise BadRequestData(f"{name} is missing; an entity needs an id and a type")
    result = await x.twins.temporal.write(x.call, TemporalWrite(writes.UPSERT, fragment["id"], fragment))
    return (
        x.created(_ENTITIES, fragment["id"]) if result.created and not result.partial else x.outcome(result)
    )


async def append(x: HttpExchange) -> Response:
    entity_id, fragment = x.uri(), expand_temporal(x.body, x.context)
    if fragment.get("id", entity_id) != entity_id:
        raise BadRequestData(f"id: the body is about {fragment['id']}, and the URL about {entity_id}")
    return await _write(x, TemporalWrite(writes.APPEND, entity_id, fragment))


async def delete(x: HttpExchange) -> Response:
    return await _write(x, TemporalWrite(DELETE_TEMPORAL, x.uri()))


async def delete_attribute(x: HttpExchange) -> Response:
    write = _on_attribute(x, writes.DELETE_ATTRIBUTE)
    if x.params.get("datasetId", DEFAULT_DATASET) != DEFAULT_DATASET:
        write.dataset_id = checked_uri(x.params["datasetId"], "datasetId")
    write.delete_all = x.flag("deleteAll")
    return await _write(x, write)


async def modify_instance(x: HttpExchange) -> Response:
    """The body is the instance: alone, in an array of one, or under the attribute's name."""
    name = x.path["attr"]
    document = x.body[0] if isinstance(x.body, list) and len(x.body) == 1 else x.body
    if not isinstance(document, dict):
        raise BadRequestData("the body must hold exactly one attribute instance")
    x.call.context = await x.take_context(document)
    write = _on_attribute(x, writes.MODIFY_INSTANCE)
    is_named = isinstance(document.get(name), list | dict) and document.keys() <= {name, "id", "type"}
    is_named &= name not in ("value", "json", "languageMap") or isinstance(document.get(name), list)
    instances = expand_instances(name, document[name] if is_named else document, x.context)
    if len(instances) != 1 or not document:
        raise BadRequestData("the body must hold exactly one attribute instance")
    write.fragment = {"attrs": {write.attribute: instances}}
    return await _write(x, write)


async def delete_instance(x: HttpExchange) -> Response:
    return await _write(x, _on_attribute(x, writes.DELETE_INSTANCE))


async def retrieve(x: HttpExchange) -> Response:
    entity_id, window = x.uri(), parse_temporal_query(x.params)
    shape = _shape(x, window)
    await _use_map(x, EntityQuery([Selector(ids=[entity_id])]), window)
    answer = await x.twins.temporal.retrieve(x.call, entity_id, window, shape)
    return x.reply(answer.documents[0], 206 if answer.covered else 200, _headers(x, answer, window))


async def query_by_url(x: HttpExchange) -> Response:
    return await _query(x, query_from_params(x), x.params, x.names("orderBy"))


async def query_by_body(x: HttpExchange) -> Response:
    body = Members(x.body)
    # 5.2.44 puts an aggregation's parameters beside `temporalQ`, and 5.2.21 puts them inside it.
    members = x.params | body.child("temporalQ").document | body.child("aggrParams").document
    return await _query(x, query_from_body(x), members, body.child("ordering").texts("orderBy"))


async def _query(
    x: HttpExchange, query: EntityQuery, members: Mapping[str, Any], order_by: list[str]
) -> Response:
    window = parse_temporal_query(members)
    shape = _shape(x, window, _is_descending(order_by))
    if window.relation is None:  # 5.7.4.4, as are the next two
        raise BadRequestData("timerel is missing; a temporal query needs timerel and timeAt")
    require_filter(x, query)
    if query.q is not None and link_depth(query.q):
        raise BadRequestData("q: a temporal query cannot follow relationships")
    status = 201 if await _use_map(x, query, window) else 200
    answer = await x.twins.temporal.query(x.call, query, window, shape)
    headers = _headers(x, answer, window)
    if not MINTAKA_PARAMS.isdisjoint(x.params):
        headers["Page-Size"] = str(len(answer.documents))
        for name, entity_id in (("Next-Page", answer.next_id), ("Previous-Page", answer.previous_id)):
            if entity_id is not None:
                headers[name] = quote(entity_id, string.punctuation)  # a header holds only ASCII
    return x.reply_page(
        answer.documents, answer.more, answer.total, 206 if answer.covered else status, headers
    )


async def _write(x: HttpExchange, write: TemporalWrite) -> Response:
    return x.outcome(await x.twins.temporal.write(x.call, write))


async def _use_map(x: HttpExchange, query: EntityQuery, window: TemporalQuery) -> bool:
    """Says whether it made a new one."""
    if not wants_map(x):
        return False
    x.call.entity_map = named_map(x)
    if x.call.entity_map is not None:
        return False
    entity_map = new_map(x)
    await x.twins.temporal.fill_map(x.call, query, window, entity_map)
    keep_map(x, entity_map)
    return True


def _on_attribute(x: HttpExchange, operation: str) -> TemporalWrite:
    instance_id = x.uri("instanceId") if "instanceId" in x.path else ""
    attribute = attribute_iri(x.path["attr"], x.context)
    return TemporalWrite(operation, x.uri(), attribute=attribute, instance_id=instance_id)


def _shape(x: HttpExchange, window: TemporalQuery, descending: bool = False) -> AnswerOptions:
    """`format` beats `options` (6.3.12)."""
    options = x.names("options")
    formats = [option for option in options if option != "sysAttrs"]
    for name in (*formats, x.params.get("format", NORMALIZED)):
        if name not in _FORMATS:
            raise InvalidRequest(f"format, options: {quoted(name)} is none of {', '.join(_FORMATS)}")
    if len(set(formats)) > 1 and "format" not in x.params:
        raise BadRequestData("options can name only one format")
    implied = AGGREGATED if window.methods and x.body is not None else NORMALIZED
    chosen = x.params.get("format", formats[0] if formats else implied)
    if chosen == AGGREGATED and not window.methods:
        raise BadRequestData(f"aggrMethods is missing; {AGGREGATED} needs it")
    projection = projection_of(x)
    if projection.link_depth:  # 5.7.3.4
        raise BadRequestData("pick, omit: a temporal query cannot follow relationships")
    view = Rendering(
        x.context, CONCISE if chosen == CONCISE else NORMALIZED, "sysAttrs" in options, text_of(x, "lang")
    )
    anchor = x.params.get("pageAnchor")
    return AnswerOptions(view, projection, chosen, descending, anchor and checked_uri(anchor, "pageAnchor"))


def _is_descending(order_by: list[str]) -> bool:
    terms = [term.strip() for term in order_by]
    if not set(terms) <= {"id", "id;asc", "id;desc"}:  # 5.7.4.4
        raise BadRequestData("orderBy: a temporal query can be ordered only by id")
    return terms[:1] == ["id;desc"]


def _headers(x: HttpExchange, answer: TemporalAnswer, window: TemporalQuery) -> dict[str, str]:
    headers = map_headers(x)
    if answer.covered is not None:  # 6.3.10
        start, end = map(format_instant, answer.covered)
        headers["Content-Range"] = f"{x.twins.config.history.range_unit} {start}-{end}/{window.last_n or '*'}"
    return headers
