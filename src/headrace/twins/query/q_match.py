"""The plain evaluator of `q` (4.9): a query becomes one function over stored entities.

A term holds if any instance of its attribute satisfies it. Within one instance, an array equals a value
if any element does, and is unequal only if none does.
"""

import operator
from collections.abc import Callable
from typing import Any, Final

from headrace.twins.model.entity import VALUE_MEMBER, Entity, Instance, as_list
from headrace.twins.model.times import format_instant
from headrace.twins.query.logic import And, Or
from headrace.twins.query.moments import instant_of, start_of_day, time_of_day
from headrace.twins.query.q import Hop, Literal, Query, Term

Predicate = Callable[[Entity], bool]
Lookup = Callable[[str], Entity | None]
Found = list[tuple[Any, bool]]  # each instance's value, and whether it is a relationship's target
_Test = Callable[[Any], bool]

_COMPARE: Final[dict[str, Callable[[Any, Any], bool]]] = {
    "==": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}
_STAMPS: Final = ("createdAt", "modifiedAt", "deletedAt")
_RELATIONSHIPS: Final = ("Relationship", "ListRelationship")
_NO_ATTRIBUTES: Final[dict[str, list[Instance]]] = {}


def compile_q(
    query: Query, lookup: Lookup | None = None, check_time: Callable[[], None] = lambda: None
) -> Predicate:
    """`lookup` finds the entities that relationships point to; without it, none is found.

    `check_time` may raise. It is called between terms and between links.
    """
    if isinstance(query, And | Or):
        parts = [compile_q(term, lookup, check_time) for term in query.terms]
        decisive = isinstance(query, Or)

        def combined(entity: Entity) -> bool:
            for part in parts:
                if part(entity) == decisive:
                    return decisive
                check_time()
            return not decisive

        return combined
    direct, hops = _compile_term(query), query.hops
    if not hops:
        return direct
    if lookup is None:
        return lambda entity: False

    def linked(entity_id: str) -> Entity | None:
        check_time()
        return lookup(entity_id)

    def holds_there(entity: Entity) -> bool:
        check_time()
        return direct(entity)

    return lambda entity: any(map(holds_there, _follow(entity, hops, linked)))


def _follow(start: Entity, hops: list[Hop], lookup: Lookup) -> list[Entity]:
    entities = [start]
    for hop in hops:
        targets = {
            target
            for entity in entities
            for instance in entity["attrs"].get(hop.relationship, ())
            if instance["type"] in _RELATIONSHIPS
            for target in as_list(instance[VALUE_MEMBER[instance["type"]]])
        }
        entities = [
            entity
            for entity in map(lookup, targets)
            if entity is not None and not (hop.types and hop.types.isdisjoint(entity["type"]))
        ]
    return entities


def _compile_term(term: Term) -> Predicate:
    holds = compile_found_test(term)
    return lambda entity: holds(found_values(entity, term))


def found_values(entity: Entity, term: Term) -> Found:
    """What the term's path leads to, whatever its operator and its hops."""
    found, member = [], term.member
    for holder in _holders(entity, term.path):
        value = _target_value(holder, term.keys) if member is None else holder.get(member)
        if member in _STAMPS and isinstance(value, int):
            value = format_instant(value)
        if value is not None:
            found.append((value, member is None and holder["type"] in _RELATIONSHIPS))
    return found


def compile_found_test(term: Term) -> Callable[[Found], bool]:
    test = _compile_test(term)
    # Relationships can only be equal or unequal.
    skips_targets = term.operator not in ("exists", "absent", "==", "!=")
    wanted = term.operator != "absent"

    def holds(found: Found) -> bool:
        for value, is_target in found:
            if not (is_target and skips_targets) and test(value):
                return wanted
        return not wanted

    return holds


def _holders(entity: Entity, path: list[str]) -> list[dict[str, Any]]:
    holders = [entity]
    for name in path:
        holders = [found for holder in holders for found in holder.get("attrs", _NO_ATTRIBUTES).get(name, ())]
    return holders


def _target_value(instance: Instance, keys: list[str]) -> Any:
    value = instance.get(VALUE_MEMBER[instance["type"]])
    if instance["type"] == "LanguageProperty" and isinstance(value, dict):
        language = ".".join(keys).lower() or "*"
        chosen = [texts for tag, texts in value.items() if language in ("*", tag.lower())]
        return [text for texts in chosen for text in as_list(texts)] or None
    for key in keys:
        value = _inside(value, key)
    return value


def _inside(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    if isinstance(value, list):
        members = [item[key] for item in value if isinstance(item, dict) and key in item]
        return [item for member in members for item in as_list(member)] or None
    return None


def _compile_test(term: Term) -> _Test:
    if term.operator in ("exists", "absent"):
        return lambda value: True
    pattern = term.pattern
    if pattern is not None:
        matches = _any_element(lambda value: isinstance(value, str) and pattern(value))
        if term.operator == "~=":
            return matches
        is_text = _any_element(lambda value: isinstance(value, str))
        return lambda value: is_text(value) and not matches(value)
    if term.operator not in ("==", "!="):
        return _any_element(_comparison(term.operator, term.values[0]))
    if term.is_range:
        above, below = _comparison(">=", term.values[0]), _comparison("<=", term.values[1])
        equal = _any_element(lambda value: above(value) and below(value))
    else:
        literals = term.values
        equal = _any_element(_comparison("==", literals[0]) if len(literals) == 1 else _one_of(literals))
    return equal if term.operator == "==" else lambda value: not equal(value)


def _any_element(test: _Test) -> _Test:
    def over_elements(value: Any) -> bool:
        if isinstance(value, list):
            return any(test(untyped(item)) for item in value)
        return test(untyped(value))

    return over_elements


def untyped(value: Any) -> Any:
    """`{"@type": "DateTime", "@value": …}` compares as what it holds."""
    return value.get("@value", value) if isinstance(value, dict) else value


def _one_of(literals: list[Literal]) -> _Test:
    """As `==` with each of them, at the cost of one."""
    wanted = set(map(_identity, literals))
    return lambda value: isinstance(value, int | float | str) and _identity(value) in wanted


def _identity(value: Literal) -> object:
    if isinstance(value, bool):
        return "truth", value
    if isinstance(value, str) and ":" in value:
        if (instant := instant_of(value)) is not None:
            return "instant", instant
        if (instant := time_of_day(value)) is not None:
            return "time of day", instant
    return value


def _comparison(name: str, literal: Literal) -> _Test:
    """Values of different types never compare."""
    compare = _COMPARE[name]
    if isinstance(literal, bool):
        return lambda value: value is literal
    if not isinstance(literal, str):
        return lambda value: type(value) in (int, float) and compare(value, literal)
    if instant_of(literal) is not None:
        return _temporal(compare, literal, instant_of)
    if time_of_day(literal) is not None:
        return _temporal(compare, literal, time_of_day)
    if name == "==":
        return lambda value: isinstance(value, str) and value == literal
    midnight, may_be_a_date = start_of_day(literal), starts_with_year(literal)

    def test(value: Any) -> bool:
        if not isinstance(value, str):
            return False
        instant = instant_of(value)
        if instant is not None and midnight is not None:
            return compare(instant, midnight)
        return (instant is None or may_be_a_date) and compare(value, literal)

    return test


def starts_with_year(literal: str) -> bool:
    """Text such as `2024-05` compares with DateTimes as a date would. Other text never does."""
    return len(literal) >= 4 and literal[:4].isdecimal()


def _temporal(
    compare: Callable[[Any, Any], bool], literal: str, read: Callable[[object], int | None]
) -> _Test:
    bound = read(literal)

    def test(value: Any) -> bool:
        moment = read(value)
        return moment is not None and compare(moment, bound)

    return test
