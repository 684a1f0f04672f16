"""The entity type selection language (4.17)."""

import re
from collections.abc import Collection
from typing import Final

from headrace.twins.model.jsonld.context import Context
from headrace.twins.query.logic import And, Logic, Or, TextScanner, holds, parse_logic, terms_of

_NAME: Final = re.compile(r"""[^\s;|,()<>"'=]+""")
_ANY_TYPE: Final = "*"


class TypeSelection:
    def __init__(self, logic: Logic[str]) -> None:
        self.logic = logic
        named = frozenset(terms_of(logic))
        # Whatever matches has at least one of these IRIs. Empty where `*` lets other types match too.
        self.names: frozenset[str] = frozenset() if _ANY_TYPE in named else named
        # Whether having one of `names` is also enough.
        self.is_plain = _is_disjunction(logic)

    def matches(self, types: Collection[str]) -> bool:
        if self.is_plain:
            return not self.names or not self.names.isdisjoint(types)
        return holds(self.logic, lambda name: name == _ANY_TYPE or name in types)

    def text(self, context: Context) -> str:
        return _spell(self.logic, context, outermost=True)


def parse_type_selection(text: object, context: Context, parameter: str = "type") -> TypeSelection:
    def read_type(scanner: TextScanner) -> str:
        name = scanner.match(_NAME) or scanner.fail("expected an entity type")
        return name if name == _ANY_TYPE else context.expand(name)

    return TypeSelection(parse_logic(TextScanner(parameter, text), read_type, "|,"))


def _is_disjunction(logic: Logic[str]) -> bool:
    return all(map(_is_disjunction, logic.terms)) if isinstance(logic, Or) else not isinstance(logic, And)


def _spell(logic: Logic[str], context: Context, outermost: bool = False) -> str:
    if isinstance(logic, str):
        return logic if logic == _ANY_TYPE else context.compact(logic)
    joined = (";" if isinstance(logic, And) else ",").join(_spell(term, context) for term in logic.terms)
    return joined if outermost and isinstance(logic, Or) else f"({joined})"
