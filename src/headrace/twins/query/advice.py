"""Finds what is probably wrong with a search that finds nothing, and how to write it instead."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, Final, NamedTuple

from headrace.twins.model.errors import NgsiError
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.q import attributes_of, parse_q

_STRING: Final = r'"(?:[^"\\]|\\.)*"'
_TERM: Final = re.compile(
    rf"{_STRING}|(?:^|(?<=[;|(]))[ !]*(?P<name>https?://[^\s;|()\[{{<>=!~]+|[^\s;|()\[{{<>=!~.\"]+)"
    rf" *(?:(?P<operator>==|[<>]=?) *(?P<value>{_STRING}|[^\s;|()\",]+) *(?=$|[;|)]))?"
)
# What other query languages write, with the spelling of `q`.
_COMMON_MISTAKES: Final = (
    (r"\s+and\s+|\s*&&?\s*", ";", "Conditions that must all hold are joined with “;”."),
    (r"\s+or\s+|\s*\|\|\s*", "|", "Alternatives are joined with “|”."),
    (r"<>|!==", "!=", "Inequality is written “!=”."),
    (r"=>", ">=", "At least is written “>=”."),
    (r"=<", "<=", "At most is written “<=”."),
    (r"===|(?<![=!<>~])=(?!=)", "==", "Equality is written “==”."),
    (r"['“”]([^'\"“”\\]*)['“”]", r'"\1"', "Text goes in plain double quotes."),
    (r"([<>]=? *-?\d+),(\d+)", r"\1.\2", "A number has a decimal point."),
)
_NUMBER: Final = re.compile(r"[+-]?(\d{1,15}\.?\d{0,15}|\.\d{1,15})")
_DIGEST: Final = re.compile(r"__[0-9a-f]{8,}$")
_TRUTHS: Final = dict.fromkeys(("true", "on", "yes", "1"), "true") | dict.fromkeys(
    ("false", "off", "no", "0"), "false"
)


class TypedTerm(NamedTuple):
    """A term as it was typed. Only a plain comparison has an operator and a value."""

    name: str
    name_span: tuple[int, int]
    operator: str | None
    value: str
    value_span: tuple[int, int]


def corrected_q(q: str) -> tuple[str, list[str]] | None:
    """Corrects a `q` that does not parse. Returns it with the rules that it broke, or else None."""
    rules = []
    for pattern, spelling, rule in _COMMON_MISTAKES:
        pieces = re.split(f"({_STRING})", q)
        pieces[::2] = [re.sub(pattern, spelling, each, flags=re.IGNORECASE) for each in pieces[::2]]
        if (fixed := "".join(pieces)) != q:
            q = fixed
            rules.append(rule)
    try:
        parse_q(q, CORE)
    except NgsiError:
        return None
    return q, rules


def written_terms(q: str) -> Iterator[TypedTerm]:
    attributes = attributes_of(parse_q(q, CORE))
    for found in _TERM.finditer(q):
        if found["name"] and CORE.expand(found["name"]) in attributes:
            value = found["value"] or ""
            yield TypedTerm(found["name"], found.span("name"), found["operator"], value, found.span("value"))


def nearest(name: str, known: Collection[str]) -> str | None:
    """The closest known name, ignoring case and the digest that a signal's id may have been given."""
    by_plain = {_DIGEST.sub("", each).casefold(): each for each in sorted(known, reverse=True)}
    plain = name.casefold()
    close = get_close_matches(plain, by_plain, 1) or [each for each in by_plain if each.startswith(plain)]
    return by_plain[close[0]] if close else None


def value_mistake(term: TypedTerm, held: Sequence[Any]) -> tuple[str, str | None] | None:
    """Explains why a term matches none of its attribute's values in `held`, and suggests a value."""
    is_quoted = term.value.startswith('"')
    plain = term.value[1:-1] if is_quoted else term.value
    is_boolean = not is_quoted and plain in ("true", "false")
    is_number = not is_quoted and re.fullmatch(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", plain) is not None
    read_as = "a number" if is_number else "true or false" if is_boolean else "text"
    texts = {each for each in held if isinstance(each, str)}
    if any(type(each) in (int, float) for each in held):
        if is_number or plain in texts:
            return None
        number = repr(float(plain)).removesuffix(".0") if _NUMBER.fullmatch(plain) else None
        return f"{term.name} holds numbers, but {term.value} is read as {read_as}.", number
    if any(isinstance(each, bool) for each in held):
        cause = f"{term.name} holds true or false, but {term.value} is read as {read_as}."
        return None if is_boolean else (cause, _TRUTHS.get(plain.lower()) if term.operator == "==" else None)
    if texts and read_as != "text":
        quoted = f'"{plain}"' if term.operator == "==" else None
        return f"{term.name} holds text, but {term.value} is read as {read_as}.", quoted
    if term.operator == "==" and (close := nearest(plain, texts)) not in (None, plain):
        return f"No twin has the {term.name} {term.value}.", json.dumps(close, ensure_ascii=False)
    return None
