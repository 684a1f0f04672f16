"""The query language `q` (4.9), parsed into terms whose names are expanded."""

import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from headrace.twins.model.entity import VALUE_MEMBER
from headrace.twins.model.errors import TooComplexQuery, quoted
from headrace.twins.model.jsonld.context import Context
from headrace.twins.query.logic import Logic, TextScanner, parse_logic, terms_of
from headrace.twins.query.moments import instant_of, start_of_day
from headrace.twins.query.patterns import Pattern, compile_pattern

HOPS_MAX: Final = 8

_ENTITY_MEMBERS: Final = frozenset(
    {"id", "type", "scope", "createdAt", "modifiedAt", "deletedAt", "expiresAt"}
)
_INSTANCE_MEMBERS: Final = frozenset(
    {"observedAt", "createdAt", "modifiedAt", "deletedAt", "expiresAt"}
    | {"unitCode", "datasetId", "instanceId", "objectType", "valueType"}
)
_TIME_MEMBERS: Final = frozenset({"observedAt", "createdAt", "modifiedAt", "deletedAt", "expiresAt"})
_OPERATORS: Final = ("==", "!=", ">=", "<=", ">", "<", "~=", "!~=")

_NOT_IN_NAMES: Final = r"""\s;|,()\[\]{}<>=!~"'"""
# A whole URL is one name, dots and all.
_NAME: Final = re.compile(rf"https?://[^{_NOT_IN_NAMES}]+|[^{_NOT_IN_NAMES}.]+")
_TYPE_HINT: Final = re.compile(r"\w+(?:,\w+)*:(?!//)")
_KEY: Final = re.compile(r"[^\[\].]+")
_STRING: Final = re.compile(r'"(?:[^"\\]|\\.)*"', re.DOTALL)
_BARE: Final = re.compile(r"""(?:[^\s;|,()<>=!"'.]|\.(?!\.))(?:[^\s;|,()<>".]|\.(?!\.))*""")  # unquoted value
_NUMBER: Final = re.compile(r"-?\d{1,300}(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
# What other query languages take for a time. As text it would compare, with a result that nobody means.
_RELATIVE_TIME: Final = re.compile(r"(?:[<>]=?|\.\.) *((?:now|today|yesterday)\b\S*)$", re.IGNORECASE)

Literal: TypeAlias = bool | int | float | str


@dataclass
class Hop:
    """`relationship{Type:…}`: what follows is asked of the entities that it points to."""

    relationship: str
    types: frozenset[str]


@dataclass
class Term:
    hops: list[Hop]
    path: list[str]  # the attribute, then its sub-attributes; empty for a member of the entity itself
    member: str | None  # `observedAt` and the like, in place of the value
    keys: list[str]  # `[a.b]`: inside the value, or a language
    operator: str = "exists"  # or "absent", or one of `_OPERATORS`
    values: list[Literal] = field(default_factory=list)  # dates, times and URIs are strings
    is_range: bool = False  # `values` are its two ends
    pattern: Pattern | None = None


Query: TypeAlias = Logic[Term]


def parse_q(
    text: object,
    context: Context,
    expand_values: Collection[str] = (),
    parameter: str = "q",
    is_stored: bool = False,
) -> Query:
    """`expand_values` are attribute names whose values also match as IRIs.

    `parameter` is the name under which `text` came, for error messages.

    `jsonKeys` needs no handling, since the keys inside values are never expanded. A query that `is_stored`
    is not refused for what it compares a time with, since that would keep its store from opening.
    """
    expanded = {context.expand(name) for name in expand_values}

    def read_term(scanner: TextScanner) -> Term:
        negated = scanner.take("!")
        term = _read_path(scanner, context)
        if negated:
            term.operator = "absent"
            return term
        start = scanner.position
        _read_comparison(scanner, term)
        if term.pattern is None:
            if term.member in _TIME_MEMBERS:
                term.values = [_with_time_of_day(value) for value in term.values]
            if not is_stored:
                _check_times(scanner, term, scanner.text[start : scanner.position])
        names_a_term = term.member in ("type", "objectType", "valueType") or not expanded.isdisjoint(
            term.path
        )
        if names_a_term and term.operator in ("==", "!=") and not term.is_range:
            term.values += [context.expand(value) for value in term.values if isinstance(value, str)]
        return term

    return parse_logic(TextScanner(parameter, text), read_term, "|")


def attributes_of(query: Query) -> set[str]:
    """The attributes of the entity itself that the query reads."""
    return {
        term.hops[0].relationship if term.hops else term.path[0]
        for term in terms_of(query)
        if term.hops or term.path
    }


def link_depth(query: Query) -> int:
    """How many relationships deep the query looks."""
    return max(len(term.hops) for term in terms_of(query))


def _read_path(scanner: TextScanner, context: Context) -> Term:
    hops: list[Hop] = []
    names = [_read_name(scanner)]
    while scanner.take("{"):
        if len(hops) == HOPS_MAX:
            raise TooComplexQuery(f"{scanner.parameter}: follows more than {HOPS_MAX} relationships")
        hint = scanner.match(_TYPE_HINT)
        types = frozenset(map(context.expand, hint[:-1].split(",") if hint else ()))
        hops.append(Hop(context.expand(names[0]), types))
        names = [_read_name(scanner)]
    while scanner.take("."):
        names.append(_read_name(scanner))
    keys = _read_keys(scanner) if scanner.take("[") else []
    for _ in hops:
        scanner.expect("}")
    member = None
    if names[-1] in (_INSTANCE_MEMBERS if len(names) > 1 else _ENTITY_MEMBERS):
        member = names.pop()
    elif len(names) > 1 and names[-1] in VALUE_MEMBER.values():
        names.pop()
    return Term(hops, [context.expand(name) for name in names], member, keys)


def _read_name(scanner: TextScanner) -> str:
    return scanner.match(_NAME) or scanner.fail("expected an attribute name")


def _read_keys(scanner: TextScanner) -> list[str]:
    keys: list[str] = []
    while not keys or scanner.take("."):
        keys.append(scanner.match(_KEY) or scanner.fail("expected a member name or a language"))
    scanner.expect("]")
    return keys


def _read_comparison(scanner: TextScanner, term: Term) -> None:
    term.operator = next((operator for operator in _OPERATORS if scanner.take(operator)), "exists")
    if term.operator in ("~=", "!~="):
        text = _read_pattern(scanner)
        term.values, term.pattern = [text], compile_pattern(text, scanner.parameter)
    elif term.operator in ("==", "!="):
        term.values = [_read_literal(scanner)]
        term.is_range = scanner.take("..")
        if term.is_range:
            term.values.append(_read_literal(scanner))
            low, high = term.values
            if (
                isinstance(low, bool)
                or isinstance(high, bool)
                or isinstance(low, str) != isinstance(high, str)
            ):
                scanner.fail("a range needs two numbers, two strings or two times")
        while not term.is_range and scanner.take(","):
            term.values.append(_read_literal(scanner))
    elif term.operator != "exists":
        term.values = [_read_literal(scanner)]
        if isinstance(term.values[0], bool):
            scanner.fail("true and false have no order")


def _with_time_of_day(value: Literal) -> Literal:
    return value if start_of_day(value) is None else f"{value}T00:00:00Z"


def _check_times(scanner: TextScanner, term: Term, written: str) -> None:
    is_time = [instant_of(value) is not None for value in term.values]
    if term.member in _TIME_MEMBERS:
        wrong = [value for value in term.values if instant_of(value) is None]
    elif term.is_range and any(is_time):
        wrong = [value for value in term.values if instant_of(value) is None and start_of_day(value) is None]
    else:
        wrong = [] if written.rstrip().endswith('"') else _RELATIVE_TIME.findall(written.rstrip())
    if wrong:
        scanner.fail(f"{quoted(wrong[0])} is not a time; write one as in 2024-05-01T12:00:00Z")


def _read_literal(scanner: TextScanner) -> Literal:
    string = scanner.match(_STRING)
    if string is not None:
        unquoted = _unquote(string)
        return scanner.fail("a string has an invalid escape") if unquoted is None else unquoted
    bare = scanner.match(_BARE) or scanner.fail("expected a value")
    if bare in ("true", "false"):
        return bare == "true"
    number = _NUMBER.fullmatch(bare)
    if number is None:
        return bare
    if not (number[1] or number[2]):
        return int(bare)
    return float(bare) if math.isfinite(float(bare)) else scanner.fail("a number is out of range")


def _unquote(string: str) -> str | None:
    try:
        text: str = json.loads(string, strict=False)
        text.encode()
    except ValueError:
        return None
    return text


def _read_pattern(scanner: TextScanner) -> str:
    """In quotes, or else up to the first `;`, `|` or `)` that is outside the pattern's own brackets."""
    string = scanner.match(_STRING)
    if string is not None:
        return _unquote(string) or string[1:-1]  # people write "\d", which JSON does not allow
    text, start, depth = scanner.text, scanner.position, 0
    while scanner.position < len(text) and (depth or text[scanner.position] not in ";|)"):
        character = text[scanner.position]
        depth += (character in "([") - (character in ")]" and depth > 0)
        scanner.position += 2 if character == "\\" else 1
    return text[start : scanner.position]
