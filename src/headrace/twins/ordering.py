"""The entity ordering language (4.23)."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from headrace.twins.errors import BadRequestData, TooComplexQuery, quoted
from headrace.twins.jsonld.context import Context
from headrace.twins.model import Entity, find_instance, value_of
from headrace.twins.query.geometry import Geometry, distance_m
from headrace.twins.query.moments import instant_of
from headrace.twins.query.q import Term, parse_q
from headrace.twins.times import format_instant

_TERMS_MAX: Final = 16
_DIRECTIONS: Final = ("asc", "desc", "dist-asc", "dist-desc")
_LANGUAGE_TAG: Final = re.compile(r"[A-Za-z]{2,8}(?:-[A-Za-z0-9]{1,8})*")
_DATE: Final = re.compile(r"\d{4}-\d\d-\d\d")
_UMLAUTS: Final = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})

# The order between kinds of value (4.23.2).
_DISTANCE, _NUMBER, _STRING, _OBJECT, _ARRAY, _BOOLEAN, _TIME, _DAY, _DATE_TIME, _ABSENT = range(10)

Collation = Callable[[str], Any]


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
        self._terms = [_parse_term(text, context) for text in order_by]
        self._origin = origin
        self._collate = _collation(collation)
        self.by_distance = any(direction.startswith("dist") for _, direction in self._terms)
        if self.by_distance and origin is None:
            raise BadRequestData(
                "orderFrom: missing; an order by distance needs the coordinates to start from"
            )

    def key(self, entity: Entity) -> tuple[Any, ...]:
        keys: list[Any] = []
        for term, direction in self._terms:
            value, is_geometry = _target(entity, term)
            if is_geometry and self._origin is not None and direction.startswith("dist"):
                rank, key = _DISTANCE, distance_m(self._origin, value)
            else:
                rank, key = self._ranked(value)
            # In either direction, what cannot be measured or is missing comes last.
            keys += [rank != _DISTANCE, rank == _ABSENT]
            keys.append(_Reversed((rank, key)) if direction.endswith("desc") else (rank, key))
        return tuple(keys)

    def _ranked(self, value: Any) -> tuple[int, Any]:
        if isinstance(value, dict) and "@value" in value:
            value = value["@value"]
        if value is None:
            return _ABSENT, 0
        if isinstance(value, bool):
            return _BOOLEAN, value
        if isinstance(value, int | float):
            return _NUMBER, value
        if not isinstance(value, str):
            return _OBJECT if isinstance(value, dict) else _ARRAY, repr(value)
        if (instant := instant_of(value)) is not None:
            return _DATE_TIME, instant
        if (instant := instant_of(f"1970-01-01T{value}")) is not None:
            return _TIME, instant
        return (_DAY, value) if _DATE.fullmatch(value) else (_STRING, self._collate(value))


def _parse_term(text: str, context: Context) -> tuple[Term, str]:
    path, separator, direction = text.strip().partition(";")
    term = parse_q(path, context, member="orderBy")
    is_direction = not separator or direction in _DIRECTIONS
    if not (isinstance(term, Term) and term.operator == "exists" and not term.hops and is_direction):
        raise BadRequestData(
            f"orderBy: {quoted(text)} is not NAME, or NAME; and one of {', '.join(_DIRECTIONS)}"
        )
    return term, direction


def _target(entity: Entity, term: Term) -> tuple[Any, bool]:
    """Of several instances, the default one counts, or else the first."""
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


def _collation(tag: str | None) -> Collation:
    """Letters first, then accents, then case, as in Unicode's root collation."""
    if tag is not None and _LANGUAGE_TAG.fullmatch(tag) is None:
        raise BadRequestData(
            f"collation: {quoted(tag)} is not a language tag, such as und or de-u-co-phonebk"
        )
    options = (tag or "").lower()
    levels = 1 if "-ks-level1" in options else 2 if "-ks-level2" in options else 3

    def collate(text: str) -> tuple[Any, ...]:
        folded = text.casefold()
        spelled = folded.translate(_UMLAUTS) if "-co-phonebk" in options else folded
        letters = "".join(c for c in unicodedata.normalize("NFKD", spelled) if not unicodedata.combining(c))
        primary = re.sub(r"\W|_", lambda match: "\0" + match[0], letters)  # punctuation sorts first
        return (primary, unicodedata.normalize("NFKD", folded), text.swapcase())[:levels]

    return collate
