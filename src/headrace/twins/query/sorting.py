"""`orderBy` on columns of sort keys. It must agree with `Ordering.key`; ties keep the order of creation."""

from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from headrace.twins.model.entity import Entity
from headrace.twins.model.geometry import distances_m
from headrace.twins.query import ordering
from headrace.twins.query.ordering import Ordering, OrderTerm, Rank
from headrace.twins.query.place_filter import SPHERE_ERROR, SPHERE_ERROR_M, spherical_distances_m
from headrace.twins.query.value_filter import EXACT_MAX, NUMBER, AttributeColumn, nearest_float
from headrace.twins.state.arrays import Indexes, Mask, Numbers, grown
from headrace.twins.state.texts import Texts

# A cell's kind is its rank plus one, with this bit if its key is rounded, cut short or still to be measured.
_INEXACT: Final = 16
_TEXT_RANKS: Final = Rank.STRING, Rank.OBJECT, Rank.ARRAY, Rank.DAY
_KEY_BYTES_MAX: Final = 512
_UNMEASURED: Final = Rank.DISTANCE + 1 + _INEXACT

assert Rank.NUMBER + 1 == NUMBER  # which lets `AttributeColumn.update` store numbers here too


class OrderColumn(AttributeColumn):
    """Where the order is by distance, a point's longitude is in `numbers`."""

    text_kinds = tuple(rank + 1 + inexact for rank in _TEXT_RANKS for inexact in (0, _INEXACT))
    instant_kind = Rank.DATE_TIME + 1

    def __init__(self, order: Ordering, term: OrderTerm) -> None:
        self._measures_points = order.origin is not None and order.origin["type"] == "Point"
        super().__init__(("order", order.collation, term.by_distance, self._measures_points), term.path)
        self.latitudes = self.numbers
        self._collate = ordering.collator(order.collation)
        self._by_distance = term.by_distance

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + self.latitudes.nbytes

    def grow(self, capacity: int) -> None:
        super().grow(capacity)
        if self._by_distance:
            self.latitudes = grown(self.latitudes, capacity)

    def put(self, row: int, entity: Entity) -> None:
        self._note_datasets(entity)
        value, is_geometry = ordering.target(entity, self._term)
        if not (is_geometry and self._by_distance):
            self._put_key(row, *ordering.ranked(value, self._collate))
        elif value["type"] == "Point" and self._measures_points:
            self._store(row, Rank.DISTANCE + 1, value["coordinates"][0])
            self.latitudes[row] = value["coordinates"][1]
        else:
            self._store(row, _UNMEASURED)

    def _put_key(self, row: int, rank: int, key: Any) -> None:
        if rank in _TEXT_RANKS:
            parts = key if rank == Rank.STRING else (key,)
            # The separator sorts before any character, so the parts compare one by one.
            text = b"\0\0".join(part.encode().replace(b"\0", b"\0\xff") for part in parts)
            self._store_text(row, rank + 1 + _INEXACT * (len(text) > _KEY_BYTES_MAX), text[:_KEY_BYTES_MAX])
        elif -EXACT_MAX < key < EXACT_MAX:
            self._store(row, rank + 1, key)
        else:
            self._store(row, rank + 1 + _INEXACT, nearest_float(key))


@dataclass
class _Keys:
    """One term's cells for some rows, copied out of its column."""

    term: OrderTerm
    kinds: Indexes
    numbers: Numbers
    latitudes: Numbers | None
    texts: Texts

    def __getitem__(self, kept: Mask) -> "_Keys":
        latitudes = None if self.latitudes is None else self.latitudes[kept]
        return _Keys(self.term, self.kinds[kept], self.numbers[kept], latitudes, self.texts)

    def groups(self) -> Indexes:
        """The key's first part: distances, then the other ranks in the term's direction, then no value."""
        return (_DESCENDING_GROUPS if self.term.is_descending else _ASCENDING_GROUPS).take(self.kinds)

    def values(self, origin: list[float], is_exact: bool = True) -> Numbers:
        """The key's second part, which orders the rows within a group."""
        values = self.numbers.copy()
        if len(self.texts) and (is_text := _IS_TEXT.take(self.kinds)).any():
            values[is_text] = self.texts.ranks(values[is_text].astype(np.intp))
        if self.latitudes is not None and (is_point := self.kinds == Rank.DISTANCE + 1).any():
            measure = distances_m if is_exact else spherical_distances_m
            values[is_point] = measure(origin, values[is_point], self.latitudes[is_point])
        return -values if self.term.is_descending else values


class SortCandidates:
    """Rows with their sort keys. It shares only texts with the table, until `detach`."""

    def __init__(self, order: Ordering, columns: list[OrderColumn], rows: Indexes) -> None:
        """`rows` are in the order of creation."""
        self.rows = rows
        self._origin = order.origin["coordinates"] if order.origin else []
        self._keys = [
            _Keys(
                term,
                column.kinds[rows],
                column.numbers[rows],
                column.latitudes[rows] if term.by_distance else None,
                column.texts,
            )
            for term, column in zip(order.terms, columns, strict=True)
        ]

    @property
    def is_exact(self) -> bool:
        return all(keys.kinds.max(initial=0) < _INEXACT for keys in self._keys)

    def detach(self) -> None:
        """Copies the texts that it shares with the table. After this, a thread may use it."""
        for keys in self._keys:
            is_text = _IS_TEXT.take(keys.kinds)
            keys.texts, keys.numbers[is_text] = keys.texts.subset(keys.numbers[is_text].astype(np.intp))

    def first(self, count: int) -> Indexes:
        """The first `count` rows in order. Unless `is_exact` afterwards, it returns more, unsorted."""
        self._narrow(count)
        if not self.is_exact:
            return self.rows
        parts = [part for keys in self._keys for part in (keys.groups(), keys.values(self._origin))]
        return self.rows[np.lexsort(parts[::-1])[:count]]

    def _narrow(self, count: int) -> None:
        """Drops the rows that the first term alone puts behind `count` others."""
        keys = self._keys[0]
        is_known = keys.kinds != _UNMEASURED
        if np.count_nonzero(is_known) <= count:
            return
        groups = keys.groups()
        known_groups = groups[is_known]
        if (last_group := known_groups.min()) == known_groups.max():
            ahead = 0
        else:
            last_group = np.partition(known_groups, count - 1)[count - 1]
            ahead = int(np.count_nonzero(known_groups < last_group))
        in_last_group = is_known & (groups == last_group)
        values = keys.values(self._origin, is_exact=False)
        last = np.partition(values[in_last_group], count - ahead - 1)[count - ahead - 1]
        if last_group == Rank.DISTANCE:
            last += 3 * (abs(last) * SPHERE_ERROR + SPHERE_ERROR_M)
        kept = ~is_known | (groups < last_group) | (in_last_group & (values <= last))
        self.rows, self._keys = self.rows[kept], [each[kept] for each in self._keys]


def _groups_by_kind(is_descending: bool) -> Indexes:
    groups = np.zeros(2 * _INEXACT, np.uint8)
    for rank in Rank:
        is_mirrored = is_descending and rank not in (Rank.DISTANCE, Rank.ABSENT)
        groups[[rank + 1, rank + 1 + _INEXACT]] = Rank.ABSENT - rank if is_mirrored else rank
    return groups


_ASCENDING_GROUPS: Final = _groups_by_kind(False)
_DESCENDING_GROUPS: Final = _groups_by_kind(True)
_IS_TEXT: Final = np.isin(np.arange(2 * _INEXACT), OrderColumn.text_kinds)
