"""The entity ordering language (4.23)."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Final

from headrace.twins.model.entity import Entity, find_instance, value_of
from headrace.twins.model.errors import BadRequestData, TooComplexQuery, quoted
from headrace.twins.model.geometry import Geometry, distance_m
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.times import format_instant
from headrace.twins.query.moments import instant_of
from headrace.twins.query.q import Term, parse_q

_TERMS_MAX: Final = 16
_DIRECTIONS: Final = ("asc", "desc", "dist-asc", "dist-desc")
_LANGUAGE_TAG: Final = re.compile(r"[A-Za-z]{2,8}(?:-[A-Za-z0-9]{1,8})*")
_DATE: Final = re.compile(r"\d{4}-\d\d-\d\d")
_BEFORE_PUNCTUATION: Final = re.compile(r"(?=\W|_)")
_UMLAUTS: Final = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})

Collator = Callable[[str], tuple[str, ...]]
SortValues = list[tuple[int, Any]]  # an entity's rank and key for each term, which JSON can hold


class Rank(IntEnum):
    """The order between kinds of value (4.23.2)."""

    DISTANCE, NUMBER, STRING, OBJECT, ARRAY, BOOLEAN, TIME, DAY, DATE_TIME, ABSENT = range(10)


@dataclass
class OrderTerm:
    path: Term
    is_descending: bool
    by_distance: bool


@dataclass
class _Reversed:
    key: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.key < self.key)


class Ordering:
    def __init__(
        self,
        order_by: list[str],
        context: Context,
        origin: Geometry | None = None,
        collation: str | None = None,
    ) -> None:
        if len(order_by) > _TERMS_MAX:
            raise TooComplexQuery(f"orderBy: more than {_TERMS_MAX} terms")
        self.terms = [_parse_term(text, context) for text in order_by]
        self.origin = origin
        self.collation = collation
        self._collate = collator(collation)
        if origin is None and any(term.by_distance for term in self.terms):
            raise BadRequestData(
                "orderFrom: missing; an order by distance needs the coordinates to start from"
            )

    def key(self, entity: Entity) -> tuple[Any, ...]:
        return self.key_from(self.sort_values(entity))

    def sort_values(self, entity: Entity) -> SortValues:
        values: SortValues = []
        for term in self.terms:
            value, is_geometry = target(entity, term.path)
            if is_geometry and self.origin is not None and term.by_distance:
                values.append((Rank.DISTANCE, float(distance_m(self.origin, value))))
            else:
                values.append(ranked(value, self._collate))
        return values

    def key_from(self, values: SortValues) -> tuple[Any, ...]:
        keys: list[Any] = []
        for term, (rank, key) in zip(self.terms, values, strict=True):
            # In either direction, what cannot be measured or is missing comes last.
            keys += [rank != Rank.DISTANCE, rank == Rank.ABSENT]
            keys.append(_Reversed((rank, key)) if term.is_descending else (rank, key))
        return tuple(keys)


def ranked(value: Any, collate: Collator) -> tuple[Rank, Any]:
    """Its rank, and a key that sorts it among the values of that rank."""
    if isinstance(value, dict) and "@value" in value:
        value = value["@value"]
    if value is None:
        return Rank.ABSENT, 0
    if isinstance(value, bool):
        return Rank.BOOLEAN, value
    if isinstance(value, int | float):
        return Rank.NUMBER, value
    if not isinstance(value, str):
        return Rank.OBJECT if isinstance(value, dict) else Rank.ARRAY, repr(value)
    if (instant := instant_of(value)) is not None:
        return Rank.DATE_TIME, instant
    if (instant := instant_of(f"1970-01-01T{value}")) is not None:
        return Rank.TIME, instant
    return (Rank.DAY, value) if _DATE.fullmatch(value) else (Rank.STRING, collate(value))


def _parse_term(text: str, context: Context) -> OrderTerm:
    path, separator, direction = text.strip().partition(";")
    term = parse_q(path, context, parameter="orderBy")
    is_direction = not separator or direction in _DIRECTIONS
    if not (isinstance(term, Term) and term.operator == "exists" and not term.hops and is_direction):
        raise BadRequestData(
            f"orderBy: {quoted(text)} is not NAME, or NAME; and one of {', '.join(_DIRECTIONS)}"
        )
    return OrderTerm(term, direction.endswith("desc"), direction.startswith("dist"))


def target(entity: Entity, term: Term) -> tuple[Any, bool]:
    """The value, and whether it is a geometry. The default instance counts, or else the first."""
    holder = entity
    for name in term.path:
        instances = holder.get("attrs", {}).get(name)
        if not instances:
            return None, False
        holder = find_instance(instances, None) or instances[0]
    if term.member is not None:
        value = holder.get(term.member)
        if isinstance(value, list):
            return min(value), False
        return format_instant(value) if isinstance(value, int) else value, False
    value = value_of(holder)
    for key in term.keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value, holder["type"] == "GeoProperty" and not term.keys


def collator(tag: str | None) -> Collator:
    """Letters first, then accents, then case, as in Unicode's root collation."""
    if tag is not None and _LANGUAGE_TAG.fullmatch(tag) is None:
        raise BadRequestData(
            f"collation: {quoted(tag)} is not a language tag, such as und or de-u-co-phonebk"
        )
    options = (tag or "").lower()
    levels = 1 if "-ks-level1" in options else 2 if "-ks-level2" in options else 3

    def collate(text: str) -> tuple[str, ...]:
        folded = text.casefold()
        spelled = folded.translate(_UMLAUTS) if "-co-phonebk" in options else folded
        letters = unicodedata.normalize("NFKD", spelled)
        if not letters.isascii():
            letters = "".join(each for each in letters if not unicodedata.combining(each))
        primary = "\0".join(_BEFORE_PUNCTUATION.split(letters))  # so that it sorts first
        return (primary, unicodedata.normalize("NFKD", folded), text.swapcase())[:levels]

    return collate
