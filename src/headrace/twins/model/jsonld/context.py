"""A compiled @context: expanding and compacting a name are dictionary look-ups.

For every name, `expand(compact(expand(name))) == expand(name)`.
"""

import itertools
import sys
from typing import Any, Final

from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.jsonld.core_terms import CORE_PREFIXES, CORE_TERMS, CORE_URL, DEFAULT_VOCABULARY

# Names that no term defines are remembered too, up to this many in each direction.
_REMEMBERED_MAX: Final = 4096
_REMEMBERED_LENGTH_MAX: Final = 256

_serials: Final = itertools.count()


class Context:
    def __init__(
        self,
        source: Any,
        terms: dict[str, str],
        prefixes: dict[str, str],
        strict: bool = True,
        scoped: frozenset[str] = frozenset(),
    ) -> None:
        """`terms` and `prefixes` map to IRIs, and include those of the core @context.

        The `scoped` terms have an @context of their own, so they cannot be used (5.5.7).
        """
        self.strict = strict  # whether what is read with it must keep to the letter; see `twins.strict`
        self.scoped = scoped
        self.source = source  # as the client wrote it: a URL, an object, or a list of those
        self.url = only_url(source)  # None if no single URL names it
        self.serial: int = next(_serials)  # stands for it in a cache, without keeping it alive
        self.terms = terms
        self.prefixes = prefixes
        self._expanded = dict(terms)
        self._compacted: dict[str, str] = {}
        # JSON-LD prefers the shortest term. A core term beats any, since clients parse by those.
        for term in sorted(terms, key=lambda name: (name not in CORE_TERMS, len(name), name)):
            self._compacted.setdefault(terms[term], term)
        self._size_max = len(terms) + _REMEMBERED_MAX

    def expand(self, name: str) -> str:
        """The IRI of a type or attribute name. `id` and `type` give the keywords `@id` and `@type`."""
        iri = self._expanded.get(name)
        if iri is None:
            if name in self.scoped:
                raise scoped_term_error(name)
            iri = self._expand_undefined(name)
            if len(self._expanded) < self._size_max and len(name) <= _REMEMBERED_LENGTH_MAX:
                iri = self._expanded[name] = sys.intern(iri)
        return iri

    def compact(self, iri: str) -> str:
        name = self._compacted.get(iri)
        if name is None:
            name = self._compact_undefined(iri)
            if len(self._compacted) < self._size_max and len(iri) <= _REMEMBERED_LENGTH_MAX:
                self._compacted[iri] = name
        return name

    def _expand_undefined(self, name: str) -> str:
        prefix, colon, suffix = name.partition(":")
        if colon and prefix:
            base = self.prefixes.get(prefix)
            return name if base is None or suffix.startswith("//") else base + suffix
        return name if name.startswith("@") else DEFAULT_VOCABULARY + name

    def _compact_undefined(self, iri: str) -> str:
        if iri.startswith(DEFAULT_VOCABULARY):
            name = iri[len(DEFAULT_VOCABULARY) :]
            if name and self._stands_for(name, iri):
                return name
        best = iri
        for prefix, base in self.prefixes.items():
            if iri.startswith(base) and iri != base:
                name = f"{prefix}:{iri[len(base) :]}"
                if self._stands_for(name, iri) and (best == iri or (len(name), name) < (len(best), best)):
                    best = name
        return best

    def _stands_for(self, name: str, iri: str) -> bool:
        return name not in self.terms and name not in self.scoped and self._expand_undefined(name) == iri


def scoped_term_error(term: str) -> BadRequestData:
    return BadRequestData(f"@context: the term {quoted(term)} has a scoped @context")


def only_url(source: Any) -> str | None:
    if isinstance(source, list) and len(source) == 1:
        source = source[0]
    return source if isinstance(source, str) else None


CORE: Final = Context(CORE_URL, CORE_TERMS, CORE_PREFIXES)
LENIENT_CORE: Final = Context(CORE_URL, CORE_TERMS, CORE_PREFIXES, strict=False)
