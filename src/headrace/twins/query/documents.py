"""Reads a query from URL parameters (6.4.3.2) or from a Query object (5.2.23)."""

from collections.abc import Mapping
from typing import Any, Final

import msgspec

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.geometry import check_geometry, decode_json_text
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.members import Members
from headrace.twins.model.names import checked_uri, expand_name
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.geo import parse_geo_query
from headrace.twins.query.ordering import Ordering
from headrace.twins.query.q import parse_q
from headrace.twins.query.scope import parse_scope_query
from headrace.twins.query.types import parse_type_selection

_GEO_MEMBERS: Final = ("georel", "geometry", "coordinates", "geoproperty")
_FILTER_TEXTS: Final = ("q", "csf", "scopeQ", "expandValues", "jsonKeys")
_TEXTS: Final = _FILTER_TEXTS + _GEO_MEMBERS
_NOT_ATTRIBUTES: Final = frozenset(
    map(CORE.expand, ("id", "type", "createdAt", "modifiedAt", "deletedAt", "expiresAt"))
)


def read_parameters(params: Mapping[str, str], context: Context) -> EntityQuery:
    query = _filters({name: params[name] for name in _TEXTS if name in params}, context)
    if "type" in params or "id" in params or "idPattern" in params:
        types = parse_type_selection(params["type"], context) if "type" in params else None
        ids = [checked_uri(item, "id") for item in params["id"].split(",")] if "id" in params else ()
        query.selectors = [Selector(types, ids, params.get("idPattern"))]
    if "attrs" in params:
        query.attrs = _attributes(params["attrs"].split(","), context)
    if "orderBy" in params:
        origin = decode_json_text(params["orderFrom"], "orderFrom") if "orderFrom" in params else None
        geometry, collation = params.get("orderGeometry"), params.get("collation")
        query.order = _ordering(params["orderBy"].split(","), origin, geometry, collation, context)
    return query


def read_query(document: Members, context: Context) -> EntityQuery:
    document.require("type")
    document.choice("type", ("Query",))
    texts = {name: text for name in _FILTER_TEXTS if (text := document.text(name)) is not None}
    if "geoQ" in document:
        geo = document.child("geoQ")
        geo.require("georel")
        texts |= {name: _as_text(geo.document[name]) for name in _GEO_MEMBERS if name in geo}
    query = _filters(texts, context)
    query.selectors = [_selector(selector, context) for selector in document.children("entities")]
    query.attrs = _attributes(document.texts("attrs"), context)
    if "splitEntities" in document:
        query.split_entities = document.flag("splitEntities")
    if "ordering" in document:
        order = document.child("ordering")
        origin = order.items("coordinates") or None
        query.order = _ordering(
            order.texts("orderBy"), origin, order.text("geometry"), order.text("collation"), context
        )
    return query


def refuse_if_too_wide(query: EntityQuery, local: bool) -> None:
    if not local and query.is_too_wide:
        raise BadRequestData("the query is too wide: give type, attrs, q, a geoquery or local=true")


def _filters(texts: dict[str, str], context: Context) -> EntityQuery:
    query = EntityQuery(texts=texts)
    if "q" in texts:
        query.q = parse_q(
            texts["q"], context, texts["expandValues"].split(",") if "expandValues" in texts else ()
        )
    if "csf" in texts:
        query.csf = parse_q(texts["csf"], context, parameter="csf")
    if "scopeQ" in texts:
        query.scope = parse_scope_query(texts["scopeQ"])
    if "georel" in texts or "geometry" in texts or "coordinates" in texts:
        georel, geometry, coordinates, geoproperty = map(texts.get, _GEO_MEMBERS)
        query.geo = parse_geo_query(georel, geometry, coordinates, geoproperty, context)
    return query


def _selector(selector: Members, context: Context) -> Selector:
    types = None
    if context.strict or "type" in selector or not ("id" in selector or "idPattern" in selector):
        selector.require("type")
        types = parse_type_selection(selector.text("type"), context, selector.path("type"))
    ids = [checked_uri(item, selector.path("id")) for item in selector.texts("id", or_single=True)]
    return Selector(types, ids, None if ids else selector.text("idPattern"))  # 5.2.33: an id beats a pattern


def _attributes(names: list[str], context: Context) -> frozenset[str]:
    return frozenset(expand_name(name, context, "attrs") for name in names) - _NOT_ATTRIBUTES


def _ordering(
    order_by: list[str], origin: Any, geometry: str | None, collation: str | None, context: Context
) -> Ordering:
    if origin is not None:
        origin = check_geometry({"type": geometry or "Point", "coordinates": origin}, "orderFrom")
    return Ordering(order_by, context, origin, collation)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
