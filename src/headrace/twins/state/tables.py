"""The tables of one shard: each is loaded when a query first needs it, and they share a bound on memory."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Final, Literal, TypeVar

from headrace.core.turns import Turns
from headrace.twins.log.changes import Change
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.columns import TableColumn, load_batch
from headrace.twins.state.packing import layout_of
from headrace.twins.state.table import EntityTable

LoadProgress = tuple[Literal["entities", "attributes"], float]  # what is being read, and the share done
C = TypeVar("C", bound=TableColumn)

# Each write updates the columns of its attributes, and each creation all columns, so they are limited.
COLUMNS_PER_ATTRIBUTE_MAX: Final = 8
COLUMNS_PER_TABLE_MAX: Final = 128

BASE_BYTES = 48 << 20
BYTES_PER_ROW = 320

_CHANGES_PER_SIZE_CHECK: Final = 10_000


class Tables:
    def __init__(self, cache: EntityCache, bytes_max: int | None) -> None:
        """Above `bytes_max`, the least recently used columns are evicted, and then tables.

        With None, the bound grows with the largest table.
        """
        self._cache = cache
        self._bytes_max = bytes_max
        self._tables: OrderedDict[str, EntityTable] = OrderedDict()
        self._columns: OrderedDict[TableColumn, EntityTable] = OrderedDict()
        self._counted_bytes: dict[TableColumn, int] = {}  # as of the last `trim`

    @property
    def size_bytes(self) -> int:
        rows_bytes = sum(table.rows_bytes for table in self._tables.values())
        return rows_bytes + sum(column.size_bytes for column in self._columns)

    def apply(self, change: Change) -> None:
        table = self._tables.get(change.namespace)
        if table is not None:
            table.apply(change)
            if not table.changes % _CHANGES_PER_SIZE_CHECK:
                self.trim()

    def acquire(self, namespace: str) -> EntityTable:
        """The table, which stays cached and up to date until `release`. It may still have to be loaded."""
        table = self._tables.get(namespace)
        if table is None:
            table = self._tables[namespace] = EntityTable(namespace)
        self._tables.move_to_end(namespace)
        table.users += 1
        return table

    async def load(self, table: EntityTable) -> None:
        """Loads the table's rows, resuming where a cancelled query left off."""
        async with table.loading:
            if not table.is_loaded:
                turns = Turns()
                async for page in self._cache.scan(table.namespace, table.last_number):
                    first = len(table)
                    for number, entity_id, packed in page:
                        table.append(number, entity_id, layout_of(packed).types)
                    if table.columns:  # a query waits for them, and this saves it a second pass
                        batch = [(row, packed) for row, (_, _, packed) in enumerate(page, first)]
                        load_batch(table.columns.values(), batch)
                    await turns.give_way()
                table.finish_loading()
                self.trim()

    def progress(self, namespace: str) -> LoadProgress | None:
        """None unless a query is waiting for the table, or for cells of its columns."""
        table = self._tables.get(namespace)
        if table is None or not table.users:
            return None
        if not table.is_loaded:
            return "entities", min(len(table) / max(self._cache.entity_counts[namespace], 1), 1)
        return None if table.last_row_read < 0 else ("attributes", (table.last_row_read + 1) / len(table))

    def use(self, table: EntityTable, blank: C) -> C:
        """The table's column with the same key as `blank`, or else `blank`. It is kept until `release`."""
        column = table.columns.get(blank.key)
        if not isinstance(column, type(blank)):
            self._make_room(table.columns_of(blank.source), COLUMNS_PER_ATTRIBUTE_MAX)
            self._make_room(table.columns.values(), COLUMNS_PER_TABLE_MAX)
            table.add_column(column := blank)
            self._columns[column] = table
        self._columns.move_to_end(column)
        column.users += 1
        return column

    def release(self, table: EntityTable, columns: Iterable[TableColumn]) -> None:
        table.users -= 1
        table.last_row_read = table.last_row_read if table.users else -1
        has_grown = False
        for column in columns:
            column.users -= 1
            has_grown |= column.size_bytes != self._counted_bytes.get(column)
        if has_grown or table.is_mostly_deleted:
            self.trim()

    def trim(self) -> None:
        """Evicts down to the memory limit. The rows of the most recently used table are exempt."""
        for table in [each for each in self._tables.values() if each.is_mostly_deleted]:
            if not table.users:
                self._drop(table)
        if not self._tables:
            return
        *others, _ = self._tables.values()
        bytes_max = (self._bytes_max or BASE_BYTES) // self._cache.shard_count
        if not self._bytes_max:
            bytes_max += BYTES_PER_ROW * max(map(len, self._tables.values()))
        self._counted_bytes = {column: column.size_bytes for column in self._columns}
        size = sum(table.rows_bytes for table in others) + sum(self._counted_bytes.values())
        for column in list(self._columns):
            if size > bytes_max and not column.users:
                size -= column.size_bytes
                self._remove(column)
        for table in others:
            if size > bytes_max and not table.users:
                size -= table.rows_bytes
                self._drop(table)

    def _make_room(self, among: Iterable[TableColumn], count_max: int) -> None:
        candidates = set(among)
        if len(candidates) >= count_max:
            idle = [column for column in self._columns if column in candidates and not column.users]
            for column in idle[: len(candidates) + 1 - count_max]:
                self._remove(column)

    def _remove(self, column: TableColumn) -> None:
        self._columns.pop(column).remove_column(column)
        self._counted_bytes.pop(column, None)

    def _drop(self, table: EntityTable) -> None:
        for column in list(table.columns.values()):
            self._remove(column)
        del self._tables[table.namespace]
