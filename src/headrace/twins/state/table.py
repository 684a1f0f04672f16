"""The entities of one namespace as rows, in the order of creation, with the columns that queries use."""

import asyncio
import logging
from array import array
from bisect import bisect_left
from collections.abc import Hashable
from typing import Final

import numpy as np

from headrace.twins.log.changes import Change, InstanceChange
from headrace.twins.model.entity import Entity
from headrace.twins.state.arrays import grown
from headrace.twins.state.columns import ANY_CHANGE, LAYOUT, UNLOADED, TableColumn
from headrace.twins.state.texts import Texts

_log = logging.getLogger(__name__)

_FIRST_CAPACITY: Final = 64
_DELETED_ROWS_MAX: Final = 4096  # or as many as there are others
_OVERHEAD_BYTES: Final = 2048
_TYPE_SET_BYTES: Final = 300
_NO_COLUMNS: Final[list[TableColumn]] = []


class EntityTable:
    """A row keeps its index for as long as the table lives. A deleted entity's row has the type code 0."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.ids = Texts()  # indexed by row
        self.type_sets: list[list[str]] = [[]]
        self.type_codes = np.zeros(_FIRST_CAPACITY, np.uint32)
        self.columns: dict[Hashable, TableColumn] = {}
        self.entity_count = 0
        self.changes = 0  # a counter, by which a query detects changes while it waited
        self.users = 0  # the queries that are reading it
        self.last_row_read = -1  # by a running query, to load cells
        self.loading = asyncio.Lock()
        self._numbers = array("q")  # each row's entity number, in ascending order
        self._codes_by_types: dict[tuple[str, ...], int] = {}
        self._by_source: dict[str, list[TableColumn]] = {}
        # While it is being loaded: by number, the id and types of entities that changed beyond its last row.
        self._pending: dict[int, tuple[str, list[str]]] | None = {}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def is_loaded(self) -> bool:
        return self._pending is None

    @property
    def last_number(self) -> int:
        return self._numbers[-1] if self._numbers else 0

    @property
    def is_mostly_deleted(self) -> bool:
        allowed = max(self.entity_count, _DELETED_ROWS_MAX) if self.entity_count else 0
        return len(self) - self.entity_count > allowed

    @property
    def rows_bytes(self) -> int:
        arrays = self.ids.size_bytes + self.type_codes.nbytes + 8 * len(self)
        return _OVERHEAD_BYTES + arrays + _TYPE_SET_BYTES * len(self.type_sets)

    def id_at(self, row: int) -> str:
        return self.ids[row].decode()

    def number_at(self, row: int) -> int:
        return self._numbers[row]

    def row_of(self, number: int) -> int:
        """The row of the entity with this number, or -1."""
        numbers = self._numbers
        if not numbers:
            return -1
        row = number - numbers[0]  # right wherever the numbers have no gaps
        if not (0 <= row < len(numbers) and numbers[row] == number):
            row = bisect_left(numbers, number)
        return row if row < len(numbers) and numbers[row] == number else -1

    def append(self, number: int, entity_id: str, types: list[str]) -> None:
        row = len(self._numbers)
        if row == len(self.type_codes):
            capacity = row + row // 2
            self.type_codes = grown(self.type_codes, capacity)
            for column in self.columns.values():
                column.grow(capacity)
        self._numbers.append(number)
        self.ids.add(entity_id.encode())
        self.type_codes[row] = self._code_of(types)
        self.entity_count += 1

    def finish_loading(self) -> None:
        pending, self._pending = self._pending or {}, None
        for number, (entity_id, types) in sorted(pending.items()):
            if number > self.last_number and types:
                self.append(number, entity_id, types)

    def add_column(self, column: TableColumn) -> None:
        column.grow(len(self.type_codes))
        self.columns[column.key] = column
        self._by_source.setdefault(column.source, []).append(column)

    def remove_column(self, column: TableColumn) -> None:
        del self.columns[column.key]
        self._by_source[column.source].remove(column)
        if not self._by_source[column.source]:
            del self._by_source[column.source]

    def columns_of(self, source: str) -> list[TableColumn]:
        return self._by_source.get(source, _NO_COLUMNS)

    def apply(self, change: Change) -> None:
        self.changes += 1
        if change.members_changed:
            self._apply_to_whole_row(change)
            return
        by_source, row = self._by_source, -1
        for item in change.instances:
            columns = by_source.get(item.name)
            if columns is not None and item.is_current:
                if row < 0 and (row := self.row_of(change.entity_number)) < 0:
                    return
                for column in columns:
                    if not column.update(row, item) and column.kinds.item(row) != UNLOADED:
                        _put(column, row, change.after((item.name,)))
        if (ANY_CHANGE in by_source or LAYOUT in by_source) and (
            row := self.row_of(change.entity_number)
        ) >= 0:
            for column in self.columns_of(ANY_CHANGE):
                _put(column, row, change.after(()))
            for column in self.columns_of(LAYOUT):
                if column.kinds.item(row) != UNLOADED and any(map(_changes_layout, change.instances)):
                    column.kinds[row] = UNLOADED

    def _apply_to_whole_row(self, change: Change) -> None:
        entity, row = change.after(self._by_source), self.row_of(change.entity_number)
        if row < 0 and self._pending is not None:
            self._pending[change.entity_number] = change.id, [] if entity is None else entity["type"]
        elif entity is None:
            self.type_codes[row] = 0
            self.entity_count -= 1
        else:
            if row < 0:
                row = len(self._numbers)
                self.append(change.entity_number, change.id, entity["type"])
            else:
                self.type_codes[row] = self._code_of(entity["type"])
            for column in self.columns.values():
                if column.source == LAYOUT:
                    column.kinds[row] = UNLOADED
                else:
                    _put(column, row, entity)

    def _code_of(self, types: list[str]) -> int:
        key = tuple(types)
        code = self._codes_by_types.get(key)
        if code is None:
            code = self._codes_by_types[key] = len(self.type_sets)
            self.type_sets.append(list(types))
        return code


def _put(column: TableColumn, row: int, entity: Entity | None) -> None:
    """Catches all errors: one that escaped a listener would end the process, and a cell can be reloaded."""
    try:
        column.put(row, entity or {})
    except Exception:
        _log.exception("a column of %s could not take a change, and will load it again", column.source)
        column.kinds[row] = UNLOADED


def _changes_layout(item: InstanceChange) -> bool:
    previous = item.previous
    if not item.is_current or previous is None or item.is_deleted:
        return item.is_current
    is_same_shape = bool(item.shape) and item.shape == previous.shape
    return not is_same_shape and item.instance()["type"] != previous.instance()["type"]
