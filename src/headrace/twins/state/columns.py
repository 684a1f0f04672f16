"""A column: one property of each entity of a table, as arrays with a cell for each row.

A cell is a type tag (its *kind*) and a number, which for text is an index into `texts`. It is `UNLOADED`
until a query needs it, and from then on every change updates it. A subclass says what is read from an entity.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any, ClassVar, Final

import msgspec
import numpy as np

from headrace.twins.log.changes import InstanceChange
from headrace.twins.model.entity import Entity
from headrace.twins.state.arrays import grown
from headrace.twins.state.packing import EntityLayout, layout_of, unpack, unpack_only
from headrace.twins.state.texts import Texts

UNLOADED: Final = 0
ABSENT: Final = 1

# What a column can depend on, other than an attribute.
MEMBERS: Final = "@members"  # the entity's id, types, scope, `createdAt` and `expiresAt`
ANY_CHANGE: Final = "@any"
LAYOUT: Final = "@layout"  # its types, and which instances of which attribute types it has

UNUSED_TEXT_BYTES_MAX = 1 << 20
_NO_KINDS: Final = np.zeros(0, np.uint8)
_NO_NUMBERS: Final = np.zeros(0, np.float64)

Batch = list[tuple[int, bytes]]  # rows, each with its packed entity


class TableColumn(ABC):
    text_kinds: ClassVar[tuple[int, ...]] = ()  # the kinds of cell whose number is the code of a text
    shared_texts_max: ClassVar[int] = 4096

    def __init__(self, key: Hashable, source: str) -> None:
        self.key = key  # identifies the property, so that queries share the column
        self.source = source  # an attribute, or one of the three above
        self.kinds, self.numbers = _NO_KINDS, _NO_NUMBERS
        self.texts = Texts(self.shared_texts_max)
        self.kinds_seen = 0  # a bit for each kind that any cell has had, so that a query can skip the others
        self.users = 0  # the queries that are reading it
        self._text_bytes_max = UNUSED_TEXT_BYTES_MAX

    @abstractmethod
    def put(self, row: int, entity: Entity) -> None:
        """Fills the cell. `entity` may be partial, but includes the attribute `source` if it has one."""

    def put_same_layout(self, layout: EntityLayout, batch: Batch) -> bool:
        """Fills the cells of entities of one layout without unpacking each, or else returns False."""
        if self.source in (MEMBERS, ANY_CHANGE) or self.source in layout.attributes:
            return False
        # The layout alone decides the cell.
        (first, packed), rows = batch[0], [row for row, _ in batch]
        self.put(first, unpack(packed))
        self.kinds[rows], self.numbers[rows] = self.kinds[first], self.numbers[first]
        return True

    def update(self, row: int, change: InstanceChange) -> bool:
        """Updates the cell from the change alone, or else returns False."""
        return False

    @property
    def size_bytes(self) -> int:
        return self.kinds.nbytes + self.numbers.nbytes + self.texts.size_bytes

    def grow(self, capacity: int) -> None:
        self.kinds, self.numbers = grown(self.kinds, capacity), grown(self.numbers, capacity)

    def has_seen(self, kind: int) -> bool:
        return bool(self.kinds_seen >> kind & 1)

    def _store(self, row: int, kind: int, number: int | float = 0) -> None:
        self.kinds[row], self.numbers[row] = kind, number
        self.kinds_seen |= 1 << kind

    def _store_all(self, batch: Batch, kind: int, numbers: list[Any]) -> None:
        rows = [row for row, _ in batch]
        self.kinds[rows], self.numbers[rows] = kind, numbers
        self.kinds_seen |= 1 << kind

    def _store_text(self, row: int, kind: int, text: bytes) -> None:
        if self.kinds.item(row) != kind or self.texts[int(self.numbers.item(row))] != text:
            self._store(row, kind, self.texts.add(text))
            if self.texts.size_bytes > self._text_bytes_max:
                self._drop_unused_texts()

    def _drop_unused_texts(self) -> None:
        rows = np.flatnonzero(np.isin(self.kinds, self.text_kinds))
        codes = self.numbers[rows].astype(np.intp)
        if np.count_nonzero(np.bincount(codes)) < 0.75 * len(self.texts):
            self.texts, self.numbers[rows] = self.texts.subset(codes)
        self._text_bytes_max = 2 * self.texts.size_bytes + UNUSED_TEXT_BYTES_MAX


def load_batch(columns: Collection[TableColumn], batch: Batch) -> None:
    """Fills the columns' cells of these rows."""
    by_layout: dict[EntityLayout, Batch] = defaultdict(list)
    for each in batch:
        by_layout[layout_of(each[1])].append(each)
    for layout, batch in by_layout.items():
        left = [each for each in columns if len(batch) == 1 or not each.put_same_layout(layout, batch)]
        names = {column.source for column in left}
        for row, packed in batch if left else ():
            entity = unpack(packed) if LAYOUT in names else unpack_only(packed, names)
            for column in left:
                column.put(row, entity)


def single_instance_values(layout: EntityLayout, attribute: str, batch: Batch) -> list[Any]:
    """The attribute's `value` in each entity. It is empty unless the default instance is the only one."""
    parts = layout.attributes.get(attribute, ())
    if len(parts) != 1 or parts[0].dataset_id is not None or (line := parts[0].value_line) < 0:
        return []
    start = len(layout.head)
    lines = [packed[start:].split(b"\n", line + 1)[line] for _, packed in batch]
    values: list[Any] = msgspec.json.decode(b"[%b]" % b",".join(lines))
    return values
