"""What a read selects and how it is to look, from URL parameters and from a Query object."""

from typing import Final

from headrace.api.ngsi_ld.exchange import PAGING_PARAMS, HttpExchange
from headrace.twins.model.errors import BadRequestData, InvalidRequest, quoted
from headrace.twins.model.members import Members
from headrace.twins.model.names import checked_uri, expand_name
from headrace.twins.model.projection import EVERYTHING, Projection, parse_dataset_ids, parse_members
from headrace.twins.model.rendering import Rendering
from headrace.twins.query.documents import read_parameters, read_query, refuse_if_too_wide
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.query.joins import NO_JOIN, Join
from headrace.twins.query.types import TypeSelection, parse_type_selection

FILTER_PARAMS: Final = frozenset(
    {"id", "idPattern", "type", "attrs", "q", "csf", "scopeQ", "expandValues", "jsonKeys"}
    | {"georel", "geometry", "coordinates", "geoproperty"}
)
ORDER_PARAMS: Final = frozenset({"orderBy", "orderFrom", "orderGeometry", "collation"})
QUERY_PARAMS: Final = FILTER_PARAMS | ORDER_PARAMS | PAGING_PARAMS | {"splitEntities"}
PROJECTION_PARAMS: Final = frozenset({"attrs", "pick", "omit", "datasetId"})
VIEW_PARAMS: Final = frozenset({"format", "options", "lang"})
JOIN_PARAMS: Final = frozenset({"join", "joinLevel", "containedBy"})
MAP_PARAMS: Final = frozenset({"entityMap", "entityMapLifetime"})

FORMATS: Final = ("normalized", "concise", "simplified", "keyValues")


def query_from_params(x: HttpExchange) -> EntityQuery:
    """The query in the URL. It may have no filter at all, which `require_filter` refuses."""
    return _paged(x, read_parameters(x.params, x.context))


def query_from_body(x: HttpExchange) -> EntityQuery:
    return _paged(x, read_query(Members(x.body), x.context))


def require_filter(x: HttpExchange, query: EntityQuery) -> None:
    """Refuses a query with too few filters (5.7.2.4). Ids alone are enough, except in strict mode."""
    by_id = query.selectors and all(each.types or each.ids or each.id_pattern for each in query.selectors)
    if x.context.strict or not by_id:
        refuse_if_too_wide(query, x.call.local)


def types_of(x: HttpExchange) -> TypeSelection | None:
    """The `type` that a call on one entity may name."""
    return parse_type_selection(x.params["type"], x.context) if "type" in x.params else None


def view_of(x: HttpExchange, formats: tuple[str, ...] = FORMATS) -> Rendering:
    """`format` beats `options` (6.3.7). The default is the first of `formats`."""
    if not x.params and x.body is None:
        return Rendering(x.context, formats[0])
    options = x.options((*formats, "sysAttrs"))
    chosen = x.params.get("format", next((option for option in options if option in formats), formats[0]))
    if chosen not in formats:
        raise InvalidRequest(f"format: {quoted(chosen)} is none of {', '.join(formats)}")
    return Rendering(x.context, chosen, "sysAttrs" in options, text_of(x, "lang"))


def projection_of(x: HttpExchange) -> Projection:
    if x.body is None and PROJECTION_PARAMS.isdisjoint(x.params):
        return EVERYTHING
    pick, omit = _list_of(x, "pick"), _list_of(x, "omit")
    return Projection(
        frozenset(expand_name(name, x.context, "attrs") for name in _list_of(x, "attrs")),
        parse_members(pick, x.context, "pick") if pick else None,
        parse_members(omit, x.context, "omit") if omit else None,
        parse_dataset_ids(_list_of(x, "datasetId")),
    )


def join_of(x: HttpExchange) -> Join:
    if x.body is None and JOIN_PARAMS.isdisjoint(x.params):
        return NO_JOIN
    level = x.body["joinLevel"] if x.body and "joinLevel" in x.body else x.integer("joinLevel")
    contained_by = [checked_uri(item, "containedBy") for item in _list_of(x, "containedBy")]
    style = text_of(x, "join")
    return Join("@none" if style is None else style, 1 if level is None else level, contained_by)


def text_of(x: HttpExchange, name: str) -> str | None:
    """A member of the Query object, or else the URL parameter of the same name."""
    return Members(x.body).text(name) if x.body and name in x.body else x.params.get(name)


def _list_of(x: HttpExchange, name: str) -> list[str]:
    return (x.body and Members(x.body).texts(name)) or x.names(name)


def _paged(x: HttpExchange, query: EntityQuery) -> EntityQuery:
    query.limit, query.offset, query.count = x.paging()
    if "splitEntities" in x.params:
        query.split_entities = x.flag("splitEntities")
    if any(selector.types is not None and not selector.types.names for selector in query.selectors):
        if "local" in x.params and not x.call.local:  # 6.4.3.2
            raise BadRequestData("type=* is a local query, so local cannot be false")
        x.call.local = True
    return query
