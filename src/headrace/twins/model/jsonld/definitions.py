"""Turns an @context into its table of terms (JSON-LD 1.1 API, 4.1 and 4.2).

Only what a term means is kept: NGSI-LD fixes the shape of every member, so coercions and containers
change nothing. The core @context always wins (5.5.7), so a definition of one of its terms is ignored.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Final
from urllib.parse import urljoin

from headrace.twins.model.entity import as_list
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.jsonld.context import Context, scoped_term_error
from headrace.twins.model.jsonld.core_terms import CORE_PREFIXES, CORE_TERMS, DEFAULT_VOCABULARY, is_core_url

NESTING_MAX: Final = 16
PARTS_MAX: Final = 256

_ABSOLUTE_IRI: Final = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*|_):\S*")
_PREFIX_ENDINGS: Final = tuple(":/?#[]@")


def compile_context(source: Any, remote: Mapping[str, Any], strict: bool = True) -> Context:
    """`remote` holds the @context behind each URL that `source` reaches."""
    table = _Table(remote, strict)
    table.add(source, "", 0)
    terms = {term: iri for term, iri in table.terms.items() if term not in table.scoped}
    return Context(source, terms, table.prefixes, strict, frozenset(table.scoped))


def check_definitions(source: Any, strict: bool, base_url: str = "") -> None:
    """Raises for what is wrong with an @context itself, without loading those that it names."""
    urls = list(referenced_urls(source, base_url))
    if base_url in urls:
        raise BadRequestData(f"@context: {quoted(base_url)} includes itself")
    _Table({url: {} for url in urls}, strict).add(source, base_url, 0)


def referenced_urls(source: Any, base_url: str) -> Iterator[str]:
    """The remote @contexts that `source` names directly. Raises if it does not have an @context's shape."""
    for part in as_list(source):
        reference = part.get("@import") if isinstance(part, dict) else part
        if isinstance(reference, str):
            url = _absolute(reference, base_url)
            if not is_core_url(url):
                yield url
        elif reference is not None:
            raise BadRequestData(
                f"@context: expected a URL, an object or a list of those, got {quoted(part)}"
            )


def _absolute(reference: str, base_url: str) -> str:
    try:
        return urljoin(base_url, reference) if base_url else reference
    except ValueError:
        raise BadRequestData(f"@context: {quoted(reference)} is not a URL") from None


class _Table:
    def __init__(self, remote: Mapping[str, Any], strict: bool) -> None:
        self._strict = strict
        self._remote = remote
        self._parts = 0
        self._pending: dict[str, Any] = {}
        self._reset()

    def _reset(self) -> None:
        self.terms = dict(CORE_TERMS)
        self.prefixes = dict(CORE_PREFIXES)
        self.scoped: set[str] = set()
        self._vocabulary = DEFAULT_VOCABULARY

    def add(self, source: Any, base_url: str, depth: int) -> None:
        for part in as_list(source):
            self._parts += 1
            if depth > NESTING_MAX or self._parts > PARTS_MAX:
                raise BadRequestData(
                    f"@context: includes itself, nests over {NESTING_MAX} deep or has over {PARTS_MAX} parts"
                )
            if part is None:
                self._reset()
            elif isinstance(part, dict):
                self._add_definitions(self._with_import(part, base_url))
            elif is_core_url(url := _absolute(part, base_url)):
                self._vocabulary = DEFAULT_VOCABULARY
            else:
                self.add(self._remote[url], url, depth + 1)

    def _with_import(self, definitions: dict[str, Any], base_url: str) -> dict[str, Any]:
        imported: Any = next((self._remote[url] for url in referenced_urls(definitions, base_url)), {})
        if not isinstance(imported, dict):
            raise BadRequestData("@context: @import must name a single object of definitions")
        return imported | definitions

    def _add_definitions(self, definitions: dict[str, Any]) -> None:
        if "@vocab" in definitions:
            vocabulary = definitions["@vocab"]
            if not isinstance(vocabulary, str | None):
                raise BadRequestData(f"@context: @vocab must be an IRI, not {quoted(vocabulary)}")
            self._vocabulary = self._expand(vocabulary, 0) if vocabulary else DEFAULT_VOCABULARY
        self._pending = {
            term: definition
            for term, definition in definitions.items()
            if term not in CORE_TERMS and not term.startswith("@")
        }
        for term in list(self._pending):
            self._define(term, 0)

    def _define(self, term: str, depth: int) -> None:
        """Terms may use each other in any order, so each is defined when it is first needed."""
        if term not in self._pending:
            return
        if depth > NESTING_MAX:
            raise BadRequestData(f"@context: the term {quoted(term)} is defined by way of itself")
        definition = self._pending[term]
        self.terms.pop(term, None)
        self.prefixes.pop(term, None)
        self.scoped.discard(term)
        if isinstance(definition, dict) and "@context" in definition:  # 5.5.7
            if self._strict:
                raise scoped_term_error(term)
            self.scoped.add(term)
        target = _target_of(term, definition)
        if target is not None:
            iri = self._expand_compact(term, depth + 1) if target == term else self._expand(target, depth + 1)
            if not (iri.startswith("@") or _ABSOLUTE_IRI.fullmatch(iri)):
                raise BadRequestData(f"@context: the term {quoted(term)} maps to {quoted(iri)}, not an IRI")
            self.terms[term] = sys.intern(iri)
            if isinstance(definition, dict):
                is_prefix = definition.get("@prefix") is True
            else:
                is_prefix = iri.endswith(_PREFIX_ENDINGS)
            if is_prefix and ":" not in term and "/" not in term:
                self.prefixes[term] = iri
        del self._pending[term]

    def _expand(self, name: str, depth: int) -> str:
        if name.startswith("@"):
            return name
        self._define(name, depth)
        return self.terms.get(name) or self._expand_compact(name, depth)

    def _expand_compact(self, name: str, depth: int) -> str:
        prefix, colon, suffix = name.partition(":")
        if not (colon and prefix):
            return self._vocabulary + name
        if suffix.startswith("//"):
            return name
        self._define(prefix, depth)
        return self.prefixes[prefix] + suffix if prefix in self.prefixes else name


def _target_of(term: str, definition: Any) -> str | None:
    target = definition
    if isinstance(definition, dict):
        target = definition.get("@id", definition.get("@reverse", term))
    if not term or not isinstance(target, str | None):
        raise BadRequestData(f"@context: the term {quoted(term)} must map to an IRI, not {quoted(target)}")
    return target
