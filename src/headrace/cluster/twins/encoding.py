"""Queries, writes and their results as JSON, between the coordinator and a shard.

MessagePack has no integers beyond 64 bits, and an attribute's value may be one.
"""

from collections.abc import Callable
from typing import Any, Final, TypeVar

import msgspec

from headrace.twins.calls import BatchResult, UpdateResult, Write
from headrace.twins.model.expansion import BareObject
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.geo import GeoQuery
from headrace.twins.query.logic import And, Logic, Or
from headrace.twins.query.ordering import Ordering, OrderTerm
from headrace.twins.query.patterns import compile_pattern
from headrace.twins.query.q import Hop, Term
from headrace.twins.query.scope import parse_scope_query
from headrace.twins.query.types import TypeSelection

T = TypeVar("T")

encode: Final = msgspec.json.Encoder().encode
decode: Final = msgspec.json.Decoder().decode

_MERGES: Final = ("mergeEntity", "mergeBatch")
_PLAIN_IN_WRITE: Final = (
    *("attribute", "dataset_id", "delete_all", "overwrite", "replace"),
    *("simplified", "lang", "observed_at", "order"),
)


def encode_query(query: EntityQuery) -> bytes:
    """Without what only federation reads, and without the user's rights, which the shard applies itself."""
    geo, order = query.geo, query.order
    terms = [[_plain_term(t.path), t.is_descending, t.by_distance] for t in order.terms] if order else []
    return encode(
        [
            [[plain_types(each.types), each.ids, each.id_pattern] for each in query.selectors],
            query.attrs,
            None if query.q is None else _plain_logic(query.q, _plain_term),
            geo and [geo.relation, repr(geo.distance_m), geo.geometry, geo.attribute],  # it may be infinite
            query.scope and query.scope.text,
            order and [terms, order.origin, order.collation],
            query.within,
            [query.limit, query.offset, query.count],
        ]
    )


def decode_query(data: bytes) -> EntityQuery:
    selectors, attrs, q, geo, scope, order, within, paging = decode(data)
    query = EntityQuery([Selector(types_from(types), *rest) for types, *rest in selectors], frozenset(attrs))
    query.q = None if q is None else _logic_from(q, _term_from)
    query.geo = geo and GeoQuery(geo[0], float(geo[1]), geo[2], geo[3])
    query.scope = scope and parse_scope_query(scope)
    if order is not None:
        query.order = Ordering([], CORE, order[1], order[2])
        query.order.terms = [OrderTerm(_term_from(path), *directions) for path, *directions in order[0]]
    query.within = None if within is None else frozenset(within)
    query.limit, query.offset, query.count = paging
    return query


def plain_types(types: TypeSelection | None) -> Any:
    return None if types is None else _plain_logic(types.logic, str)


def types_from(plain: Any) -> TypeSelection | None:
    return None if plain is None else TypeSelection(_logic_from(plain, str))


def encode_writes(writes: list[Write]) -> tuple[bytes, list[Context]]:
    """With the @contexts of their own that they have, to which they refer by index."""
    indexes: dict[Context, int] = {}
    rows = [
        [
            write.operation,
            write.entity_id,
            write.fragment,
            _bare_places(write.fragment) if write.operation in _MERGES else [],
            plain_types(write.types),
            None if write.context is None else indexes.setdefault(write.context, len(indexes)),
            [getattr(write, name) for name in _PLAIN_IN_WRITE],
        ]
        for write in writes
    ]
    return encode(rows), list(indexes)


def decode_writes(data: bytes, contexts: list[Context]) -> list[Write]:
    writes = []
    for operation, entity_id, fragment, bare_places, types, context, plain in decode(data):
        for *parents, (name, index) in bare_places:
            holder = fragment
            for parent, parent_index in parents:
                holder = holder["attrs"][parent][parent_index]
            holder["attrs"][name][index] = BareObject(holder["attrs"][name][index])
        write = Write(operation, entity_id, fragment)
        write.types, write.context = types_from(types), None if context is None else contexts[context]
        for member, value in zip(_PLAIN_IN_WRITE, plain, strict=True):
            setattr(write, member, value)
        writes.append(write)
    return writes


def encode_result(result: UpdateResult | BatchResult | None) -> bytes:
    if isinstance(result, BatchResult):
        return encode([result.success, result.created, result.errors])
    return encode(result and result.document())


def decode_result(data: bytes) -> UpdateResult | BatchResult | None:
    plain = decode(data)
    if isinstance(plain, list):
        batch = BatchResult()
        batch.success, batch.created, batch.errors = plain
        return batch
    if plain is None:
        return None
    update = UpdateResult()
    update.updated, update.not_updated = plain["updated"], plain["notUpdated"]
    return update


def _bare_places(holder: dict[str, Any]) -> list[list[tuple[str, int]]]:
    """The path to each `BareObject`, which JSON cannot tell from another instance."""
    places = []
    for name, instances in holder.get("attrs", {}).items():
        for index, instance in enumerate(instances):
            inner = [[]] if isinstance(instance, BareObject) else _bare_places(instance)
            places += [[(name, index), *place] for place in inner]
    return places


def _plain_logic(logic: Logic[T], plain_leaf: Callable[[T], Any]) -> Any:
    if not isinstance(logic, And | Or):
        return ["is", plain_leaf(logic)]
    terms: list[Logic[T]] = logic.terms
    return ["and" if isinstance(logic, And) else "or", [_plain_logic(term, plain_leaf) for term in terms]]


def _logic_from(plain: Any, leaf_from: Callable[[Any], T]) -> Logic[T]:
    kind, content = plain
    if kind == "is":
        return leaf_from(content)
    terms: list[Logic[T]] = [_logic_from(term, leaf_from) for term in content]
    return And(terms) if kind == "and" else Or(terms)


def _plain_term(term: Term) -> Any:
    hops = [[hop.relationship, hop.types] for hop in term.hops]
    comparison = term.operator, term.values, term.is_range
    return [hops, term.pattern is not None, term.path, term.member, term.keys, *comparison]


def _term_from(plain: Any) -> Term:
    hops, has_pattern, *members = plain
    term = Term([Hop(relationship, frozenset(types)) for relationship, types in hops], *members)
    term.pattern = compile_pattern(term.values[0]) if has_pattern else None
    return term
