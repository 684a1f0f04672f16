"""The scope query language (4.19)."""

import re
from collections.abc import Iterable
from typing import Final

from headrace.twins.query.logic import Logic, TextScanner, holds, parse_logic

# A scope's leading slash is optional (4.18).
_SCOPE: Final = re.compile(r"/#|/?(?:\w[\w.-]*|\+)(?:/(?:\w[\w.-]*|\+))*(?:/#)?")

Levels = tuple[str, ...]


class ScopeQuery:
    def __init__(self, text: str, logic: Logic[Levels]) -> None:
        self.text = text
        self.logic = logic

    def matches(self, scopes: Iterable[str] | None) -> bool:
        paths = [levels_of(scope) for scope in scopes or ()]
        return holds(self.logic, lambda wanted: any(_covers(wanted, path) for path in paths))


def parse_scope_query(text: object) -> ScopeQuery:
    def read_scope(scanner: TextScanner) -> Levels:
        return levels_of(scanner.match(_SCOPE) or scanner.fail("expected a scope, such as /Plant/+/Hall/#"))

    scanner = TextScanner("scopeQ", text)
    return ScopeQuery(scanner.text, parse_logic(scanner, read_scope, "|,"))


def levels_of(scope: str) -> Levels:
    return tuple(scope.removeprefix("/").split("/"))


def _covers(wanted: Levels, path: Levels) -> bool:
    if wanted[-1] == "#":
        wanted, path = wanted[:-1], path[: len(wanted) - 1]
    return len(wanted) == len(path) and all(a in ("+", b) for a, b in zip(wanted, path, strict=True))
