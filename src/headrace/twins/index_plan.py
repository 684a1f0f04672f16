"""What a store indexes of an entity, and which part of a query those indexes can answer.

A plan's conditions hold for every match. If the plan is `exact` they hold for nothing else, so a store
may count and skip without reading entities; otherwise the plain evaluator has the last word.
"""

import math
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from headrace.twins.entity_query import EntityQuery, Selector
from headrace.twins.model import LOCATION, Entity, Instance, value_of
from headrace.twins.query.geometry import Bounds, bounds
from headrace.twins.query.logic import And, Logic, Or, terms_of
from headrace.twins.query.q import Literal, Term

# Numbers sort before strings, and strings before bytes.
Key: TypeAlias = float | str | bytes

UNINDEXED: Final = b"*"  # stands for all the elements of an array that has too many

_PRESENT: Final = b""
_ELEMENTS_MAX: Final = 32
_TEXT_LENGTH_MAX: Final = 96
_LAST_TEXT: Final = "\U0010ffff" * (_TEXT_LENGTH_MAX + 1)
_EXACT_NUMBERS: Final = 2**53
_LEAVES_MAX: Final = 64
_VALUES_MAX: Final = 32


@dataclass
class HasType:
    name: str


@dataclass
class HasId:
    ids: frozenset[str]


@dataclass
class HasKey:
    attribute: str
    ranges: list[tuple[Key, Key]] | None = None  # both ends included; None asks only for the attribute


@dataclass
class LocatedIn:
    box: Bounds


Condition: TypeAlias = Logic[HasType | HasId | HasKey | LocatedIn]


def index_keys(instances: list[Instance]) -> set[Key]:
    """At least one for any attribute that exists."""
    keys: set[Key] = set()
    for instance in instances:
        value = value_of(instance)
        if instance["type"] == "LanguageProperty":
            value = [text for texts in value.values() for text in (texts if type(texts) is list else [texts])]
        if not isinstance(value, list):
            keys.add(_key(value))
        elif len(value) > _ELEMENTS_MAX:
            keys.add(UNINDEXED)
        else:
            keys.update([_key(item) for item in value] or [_PRESENT])
    return keys


def location_box(entity: Entity) -> Bounds | None:
    boxes = [
        bounds(item["value"]) for item in entity["attrs"].get(LOCATION, ()) if item["type"] == "GeoProperty"
    ]
    if not boxes:
        return None
    west, south, east, north = zip(*boxes, strict=True)
    return min(west), min(south), max(east), max(north)


class Plan:
    def __init__(self, query: EntityQuery) -> None:
        self.exact = query.scope is None and query.geo is None and query.visible is None
        self.conditions: list[Condition] = []  # all of them hold
        if query.within is not None:
            self._add(HasId(query.within))
        if query.q is not None:
            self._add(self._logic(query.q))
        if query.geo is not None:
            box = query.geo.bounds()
            self._add(
                LocatedIn(box) if box and query.geo.attribute == LOCATION else HasKey(query.geo.attribute)
            )
        if query.attrs:
            self._add(Or([HasKey(name) for name in sorted(query.attrs)]))
        if query.selectors:
            self._add(self._any([self._selector(selector) for selector in query.selectors]))

    def _add(self, condition: Condition | None) -> None:
        if isinstance(condition, And) or (isinstance(condition, Or) and len(condition.terms) == 1):
            for term in condition.terms:
                self._add(term)
        elif condition is not None:
            if sum(len(terms_of(each)) for each in (*self.conditions, condition)) > _LEAVES_MAX:
                self.exact = False
            else:
                self.conditions.append(condition)

    def _selector(self, selector: Selector) -> Condition | None:
        self.exact &= selector.pattern is None
        ids = HasId(selector.ids) if selector.ids else None
        return self._all([ids, None if selector.types is None else self._logic(selector.types.logic)])

    def _logic(self, logic: Any) -> Condition | None:
        """None holds for everything."""
        if isinstance(logic, And):
            return self._all([self._logic(term) for term in logic.terms])
        if isinstance(logic, Or):
            return self._any([self._logic(term) for term in logic.terms])
        if isinstance(logic, str):
            return None if logic == "*" else HasType(logic)
        return self._term(logic)

    def _all(self, conditions: list[Condition | None]) -> Condition | None:
        known = [condition for condition in conditions if condition is not None]
        return And(known) if len(known) > 1 else known[0] if known else None

    def _any(self, conditions: list[Condition | None]) -> Condition | None:
        known = [condition for condition in conditions if condition is not None]
        return None if len(known) < len(conditions) else Or(known) if len(known) > 1 else known[0]

    def _term(self, term: Term) -> Condition | None:
        if term.hops:
            self.exact = False
            return HasKey(term.hops[0].relationship)
        if not term.path or term.operator == "absent":
            self.exact = False
            return None
        is_own_value = len(term.path) == 1 and term.member is None and not term.keys
        if is_own_value and term.operator == "exists":
            return HasKey(term.path[0])
        if not is_own_value or term.operator in ("!=", "~=", "!~=") or len(term.values) > _VALUES_MAX:
            self.exact = False
            return HasKey(term.path[0])
        if any(
            isinstance(value, str) and (value[:2].isdigit() or term.operator != "==" or term.is_range)
            for value in term.values
        ):
            self.exact = False
            return HasKey(term.path[0])
        if term.is_range:
            return HasKey(
                term.path[0], [(self._range(">=", term.values[0])[0], self._range("<=", term.values[1])[1])]
            )
        return HasKey(term.path[0], [self._range(term.operator, literal) for literal in term.values])

    def _range(self, operator: str, literal: Literal) -> tuple[Key, Key]:
        key = _key(literal)
        if isinstance(key, bytes):
            return key, key
        if isinstance(key, float):
            if abs(key) >= _EXACT_NUMBERS:
                self.exact = False
            elif operator in ("<", ">"):
                key = math.nextafter(key, -math.inf if operator == "<" else math.inf)
            return -math.inf if "<" in operator else key, math.inf if ">" in operator else key
        # Times compare as instants, so only their whole seconds are sure to sort as text does.
        seconds_end = (
            19
            if key[13:14] == key[16:17] == ":" and key[:4].isdigit()
            else 8
            if key[2:3] == key[5:6] == ":"
            else 0
        )
        low, high = (key[:seconds_end], key[:seconds_end] + _LAST_TEXT) if seconds_end else (key, key)
        self.exact &= operator == "==" and not seconds_end and len(key) < _TEXT_LENGTH_MAX
        return "" if "<" in operator else low, _LAST_TEXT if ">" in operator else high


def _key(value: Any) -> Key:
    if isinstance(value, dict):
        value = value.get("@value")
    if isinstance(value, str):
        return value[:_TEXT_LENGTH_MAX]
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, (int, float)):
        return float(max(-1e308, min(value, 1e308)))
    return _PRESENT
