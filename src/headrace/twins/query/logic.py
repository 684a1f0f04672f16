"""The grammar that `q`, type selections and scope queries share: terms joined by and, or and brackets."""

import re
from collections.abc import Callable
from typing import Final, Generic, NoReturn, TypeAlias, TypeVar

from headrace.twins.model.errors import BadRequestData, TooComplexQuery, quoted

LENGTH_MAX: Final = 16_384
DEPTH_MAX: Final = 32
TERMS_MAX: Final = 512

T = TypeVar("T")


class And(Generic[T]):
    def __init__(self, terms: "list[Logic[T]]") -> None:
        self.terms = terms


class Or(Generic[T]):
    def __init__(self, terms: "list[Logic[T]]") -> None:
        self.terms = terms


Logic: TypeAlias = And[T] | Or[T] | T


class TextScanner:
    """A position in the text of a parameter, whose name is for error messages."""

    def __init__(self, parameter: str, text: object) -> None:
        if not isinstance(text, str):
            raise BadRequestData(f"{parameter}: expected a string, got {quoted(text)}")
        if len(text) > LENGTH_MAX:
            raise TooComplexQuery(f"{parameter}: longer than {LENGTH_MAX} characters")
        self.parameter = parameter
        self.text = text
        self.position = 0

    def skip_spaces(self) -> None:
        while self.text.startswith(" ", self.position):
            self.position += 1

    def take(self, token: str) -> bool:
        self.skip_spaces()
        found = self.text.startswith(token, self.position)
        if found:
            self.position += len(token)
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.fail(f"expected {token!r}")

    def match(self, pattern: re.Pattern[str]) -> str | None:
        self.skip_spaces()
        found = pattern.match(self.text, self.position)
        if found is None:
            return None
        self.position = found.end()
        return found[0]

    def fail(self, cause: str) -> NoReturn:
        raise BadRequestData(
            f"{self.parameter}: {cause} at character {self.position + 1} of {quoted(self.text)}"
        )


class _LogicParser(Generic[T]):
    def __init__(self, scanner: TextScanner, read_term: Callable[[TextScanner], T], or_tokens: str) -> None:
        self._scanner = scanner
        self._read_term = read_term
        self._or_tokens = or_tokens
        self._count = 0

    def read_any(self, depth: int) -> Logic[T]:
        terms = [self._read_all(depth)]
        while any(self._scanner.take(token) for token in self._or_tokens):
            terms.append(self._read_all(depth))
        return terms[0] if len(terms) == 1 else Or(terms)

    def _read_all(self, depth: int) -> Logic[T]:
        terms = [self._read_one(depth)]
        while self._scanner.take(";"):
            terms.append(self._read_one(depth))
        return terms[0] if len(terms) == 1 else And(terms)

    def _read_one(self, depth: int) -> Logic[T]:
        scanner = self._scanner
        if scanner.take("("):
            if depth == DEPTH_MAX:
                raise TooComplexQuery(f"{scanner.parameter}: brackets nest deeper than {DEPTH_MAX}")
            inner = self.read_any(depth + 1)
            scanner.expect(")")
            return inner
        self._count += 1
        if self._count > TERMS_MAX:
            raise TooComplexQuery(f"{scanner.parameter}: more than {TERMS_MAX} terms")
        return self._read_term(scanner)


def parse_logic(scanner: TextScanner, read_term: Callable[[TextScanner], T], or_tokens: str) -> Logic[T]:
    """Read the whole text. `;` is and, which binds tighter than each of `or_tokens`."""
    logic = _LogicParser(scanner, read_term, or_tokens).read_any(0)
    scanner.skip_spaces()
    if scanner.position < len(scanner.text):
        scanner.fail(f"unexpected {scanner.text[scanner.position]!r}")
    return logic


def holds(logic: Logic[T], test: Callable[[T], bool]) -> bool:
    if not isinstance(logic, (And, Or)):
        return test(logic)
    terms: list[Logic[T]] = logic.terms
    return (all if isinstance(logic, And) else any)(holds(term, test) for term in terms)


def terms_of(logic: Logic[T]) -> list[T]:
    if not isinstance(logic, (And, Or)):
        return [logic]
    terms: list[Logic[T]] = logic.terms
    return [leaf for term in terms for leaf in terms_of(term)]
