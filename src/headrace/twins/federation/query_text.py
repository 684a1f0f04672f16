"""A query with one selector, written out again for a context source."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import msgspec

from headrace.twins.documents import Document
from headrace.twins.model.jsonld.context import Context
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.q_text import format_q


def among(query: EntityQuery, ids: list[str]) -> EntityQuery:
    """The same query among these entities, all of which it selects."""
    selectors = [
        Selector(selector.types, kept, selector.id_pattern)
        for selector in query.selectors or [Selector()]
        if (kept := selector.ids.intersection(ids) if selector.ids else ids)
    ]
    return replace(query, selectors=selectors, offset=0, limit=len(ids), count=False)


def names_text(iris: Iterable[str], context: Context) -> str:
    return ",".join(sorted(map(context.compact, iris)))


def selector_objects(selector: Selector, context: Context) -> list[Document]:
    """One for each id, since brokers before V1.8.1 take no list."""
    common = {"type": selector.types.text(context) if selector.types else "*"}
    if selector.ids:
        return [common | {"id": entity_id} for entity_id in sorted(selector.ids)]
    return [common | ({"idPattern": selector.id_pattern} if selector.id_pattern else {})]


def conditions(query: EntityQuery, context: Context) -> Document:
    members: Document = {}
    if query.q is not None:
        members["q"] = format_q(query.q, context)
    if query.scope is not None:
        members["scopeQ"] = query.scope.text
    if query.geo is not None:
        members["geoQ"] = query.geo.members(context)
    return members


def query_params(query: EntityQuery, context: Context) -> dict[str, str]:
    (selector,) = query.selectors
    params = conditions(query, context)
    if geo := params.pop("geoQ", None):
        params |= geo | {"coordinates": msgspec.json.encode(geo["coordinates"]).decode()}
    selection = {
        "type": selector.types.text(context) if selector.types else "*" if query.is_too_wide else None,
        "id": ",".join(sorted(selector.ids)),
        "idPattern": selector.id_pattern,
        "attrs": names_text(query.attrs, context),
    }
    return {name: value for name, value in selection.items() if value} | params


def paging_params(query: EntityQuery) -> dict[str, str]:
    return {"limit": str(query.limit)} | ({"offset": str(query.offset)} if query.offset else {})


def attrs_params(iris: Collection[str], context: Context) -> dict[str, str]:
    return {"attrs": names_text(iris, context)} if iris else {}


def query_body(query: EntityQuery, context: Context) -> Document:
    (selector,) = query.selectors
    body = {"type": "Query", "entities": selector_objects(selector, context), **conditions(query, context)}
    return body | ({"attrs": sorted(map(context.compact, query.attrs))} if query.attrs else {})
