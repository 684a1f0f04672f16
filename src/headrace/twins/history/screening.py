"""Rules out the instances and the entities that cannot satisfy a `q`, a whole block at a time.

The plain evaluator decides on what is left. So a screen may let too much through, but never too little.
"""

import math
import mmap
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from typing import Final

import numpy as np

from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.columns import BOOLEAN, Array, Columns
from headrace.twins.history.scan import SERIES_PER_PREFETCH, InstanceRange, SeriesScanner
from headrace.twins.history.store import EntityHistory
from headrace.twins.history.summaries import chunk_summaries
from headrace.twins.query.logic import And, Or, terms_of
from headrace.twins.query.q import Query, Term
from headrace.twins.query.q_match import compile_found_test

_OPERATORS: Final = ("==", ">", ">=", "<", "<=", "~=")
_TERMS_MAX: Final = 8  # each has a bit of a byte
_FIRST_RECORDS: Final = 64
_RECORDS_MAX: Final = 16_384
_SLOTS: Final = 16_777_213  # a prime, so that the shards' ranges of keys fall apart


class TermScreen:
    """For a term that compares an attribute's own value."""

    def __init__(self, term: Term) -> None:
        self.attribute = term.path[0]
        self._holds = compile_found_test(term)
        numbers = [float(value) for value in term.values if not isinstance(value, str)]
        self._has_text = len(numbers) < len(term.values)
        # Both bounds are included, since a large integer is rounded.
        self._low = -math.inf if numbers and term.operator[0] == "<" else min(numbers, default=math.inf)
        self._high = math.inf if numbers and term.operator[0] == ">" else max(numbers, default=-math.inf)

    def passing(self, columns: Columns) -> Array:
        """For each instance, whether it may satisfy the term."""
        passes = (columns.numbers >= self._low) & (columns.numbers <= self._high)
        if columns.objects is not None:
            is_object = columns.kinds > BOOLEAN
            objects = columns.objects[is_object].tolist()
            texts = {each for each in objects if isinstance(each, str)} if self._has_text else ()
            matching = {text for text in texts if self._holds([(text, False)])}
            passes[is_object] = [each in matching or not isinstance(each, str) for each in objects]
        return np.asarray(passes)

    def rules_out(self, chunk: BlockInfo) -> bool:
        """A summary's bounds leave out what aggregates skip, so it must have counted every instance."""
        [summary] = chunk_summaries([chunk.summary], False).rows
        is_outside = summary["max"] < self._low or summary["min"] > self._high
        return bool(is_outside and summary["numbers"] == chunk.instances and not self._has_text)


def screen_of(term: Term) -> TermScreen | None:
    is_own_value = len(term.path) == 1 and not (term.hops or term.member or term.keys)
    return TermScreen(term) if is_own_value and term.operator in _OPERATORS else None


class _Group:
    """Some entities' ids and series. Keeping their records would keep the garbage collector busy."""

    def __init__(self, records: Iterable[EntityHistory], screens: Iterable[TermScreen]) -> None:
        self.ids: list[str] = []
        # For each attribute, the keys of its series, and the places of their entities in `ids`.
        self.series: dict[str, tuple[list[int], list[int]]] = {each.attribute: ([], []) for each in screens}
        for place, record in enumerate(records):
            self.ids.append(record.id)
            for name, _, key in record.series:
                if name in self.series:
                    keys, places = self.series[name]
                    keys.append(key)
                    places.append(place)


class EntityScreen:
    """It decodes each page once, however the entities' series are spread over the pages."""

    def __init__(self, scanner: SeriesScanner, q: Query, wanted: InstanceRange, remote_ids: set[str]) -> None:
        """`remote_ids` pass unseen, since other brokers hold more of them."""
        self._scanner = scanner
        self._remote_ids = remote_ids
        self._q = q
        self._wanted = wanted
        screens = ((id(term), screen) for term in terms_of(q) if (screen := screen_of(term)))
        self._screens = dict(islice(screens, _TERMS_MAX))
        self._seen_pages: set[int] = set()
        # A series has the slot of its key's remainder, with a bit for each term that it may satisfy.
        # They are mapped, so that only those near a used one take memory.
        self._slots = np.frombuffer(mmap.mmap(-1, _SLOTS), np.uint8)

    def candidates(self, records: Iterator[EntityHistory], descending: bool) -> Iterator[EntityHistory]:
        """It takes them in growing groups, so that a first page pays for few."""
        count = _FIRST_RECORDS
        while self._screens and (group := _Group(islice(records, count), self._screens.values())).ids:
            by_term = {
                term: self._passing(group, screen, 1 << place)
                for place, (term, screen) in enumerate(self._screens.items())
            }
            passes = _combined(self._q, by_term, np.ones(len(group.ids), np.bool_))
            unseen = self._scanner.in_heads(group.ids) | self._remote_ids.intersection(group.ids)
            yield from self._scanner.entities({*compress(group.ids, passes), *unseen}, descending=descending)
            count = min(4 * count, _RECORDS_MAX)
        yield from records

    def _passing(self, group: _Group, screen: TermScreen, bit: int) -> Array:
        keys, places = (np.array(each, np.int64) for each in group.series[screen.attribute])
        in_order = np.sort(keys).tolist()
        self._read_pages(in_order)
        for start in range(0, len(in_order), SERIES_PER_PREFETCH):
            self._read_chunks(in_order[start : start + SERIES_PER_PREFETCH], screen, bit)
        passes = np.zeros(len(group.ids), np.bool_)
        passes[places[self._slots[keys % _SLOTS] & bit != 0]] = True
        return passes

    def _read_chunks(self, keys: list[int], screen: TermScreen, bit: int) -> None:
        """Only their summaries. Series that have very many pass unseen."""
        self._scanner.check()
        chunks = self._scanner.few_chunks(keys, self._wanted)
        for key in keys if chunks is None else chunks:
            if chunks is None or not all(map(screen.rules_out, chunks[key])):
                self._slots[key % _SLOTS] |= bit

    def _read_pages(self, keys: list[int]) -> None:
        pages = [
            page for page in self._scanner.pages_around(keys, self._wanted) if page.id not in self._seen_pages
        ]
        self._seen_pages.update(page.id for page in pages)
        for columns in self._scanner.instances_in(pages, self._wanted):
            for place, screen in enumerate(self._screens.values()):
                self._slots[columns.keys[screen.passing(columns)] % _SLOTS] |= 1 << place


def _combined(q: Query, by_term: dict[int, Array], everything: Array) -> Array:
    if not isinstance(q, And | Or):
        return by_term.get(id(q), everything)
    parts = [_combined(each, by_term, everything) for each in q.terms]
    return np.asarray((np.all if isinstance(q, And) else np.any)(parts, axis=0))
