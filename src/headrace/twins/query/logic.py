"""The grammar that `q`, type selections and scope queries share: terms joined by and, or and brackets."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, Generic, NoReturn, TypeAlias, TypeVar

from headrace.twins.errors import BadRequestData, TooComplexQuery, quoted

LENGTH_MAX: Final = 16_384
DEPTH_MAX: Final = 32
TERMS_MAX: Final = 512

T = TypeVar("T")


@dataclass
class And(Generic[T]):
    terms: "list[Logic[T]]"


@dataclass
class Or(Generic[T]):
    terms: "list[Logic[T]]"


Logic: TypeAlias = And[T] | Or[T] | T


class Scanner:
    """A position in the text of the parameter `member`."""

    def __init__(self, member: str, text: object) -> None:
        if not isinstance(text, str):
            raise BadRequestData(f"{member}: expected a string, got {quoted(text)}")
        if len(text) > LENGTH_MAX:
            raise TooComplexQuery(f"{member}: longer than {LENGTH_MAX} characters")
        self.member = member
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
            f"{self.member}: {cause} at character {self.position + 1} of {quoted(self.text)}"
        )


def parse_logic(scanner: Scanner, read_term: Callable[[Scanner], T], or_tokens: str) -> Logic[T]:
    """Read the whole text. `;` is and, which binds tighter than each of `or_tokens`."""
    count = 0

    def read_any(depth: int) -> Logic[T]:
        terms = [read_all(depth)]
        while any(scanner.take(token) for token in or_tokens):
            terms.append(read_all(depth))
        return terms[0] if len(terms) == 1 else Or(terms)

    def read_all(depth: int) -> Logic[T]:
        terms = [read_one(depth)]
        while scanner.take(";"):
            terms.append(read_one(depth))
        return terms[0] if len(terms) == 1 else And(terms)

    def read_one(depth: int) -> Logic[T]:
        nonlocal count
        if scanner.take("("):
            if depth == DEPTH_MAX:
                raise TooComplexQuery(f"{scanner.member}: brackets nest deeper than {DEPTH_MAX}")
            inner = read_any(depth + 1)
            scanner.expect(")")
            return inner
        count += 1
        if count > TERMS_MAX:
            raise TooComplexQuery(f"{scanner.member}: more than {TERMS_MAX} terms")
        return read_term(scanner)

    logic = read_any(0)
    scanner.skip_spaces()
    if scanner.position < len(scanner.text):
        scanner.fail(f"unexpected {scanner.text[scanner.position]!r}")
    return logic


def holds(logic: Logic[T], test: Callable[[T], bool]) -> bool:
    if not isinstance(logic, And | Or):
        return test(logic)
    terms: list[Logic[T]] = logic.terms
    return (all if isinstance(logic, And) else any)(holds(term, test) for term in terms)


def terms_of(logic: Logic[T]) -> Iterator[T]:
    if isinstance(logic, And | Or):
        terms: list[Logic[T]] = logic.terms
        for term in terms:
            yield from terms_of(term)
    else:
        yield logic
