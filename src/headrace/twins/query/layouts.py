"""Counts which types and attributes the entities of a table have, for discovery (5.7.5-10)."""

from collections import Counter
from typing import Final

import msgspec
import numpy as np

from headrace.twins.model.entity import Entity
from headrace.twins.query.loop_turns import LoopTurns
from headrace.twins.query.row_reader import RowReader
from headrace.twins.state.columns import LAYOUT, UNLOADED, TableColumn
from headrace.twins.state.table import EntityTable

_LOADED: Final = 2
_ROWS_PER_STEP: Final = 65_536
_PASSES_MAX: Final = 16
_decode: Final = msgspec.json.Decoder(tuple[tuple[str, ...], list[tuple[str, str]]]).decode


class LayoutColumn(TableColumn):
    """An entity's types, and the attribute and attribute type of each instance. Many share theirs."""

    text_kinds = (_LOADED,)

    def __init__(self) -> None:
        super().__init__(LAYOUT, LAYOUT)

    def put(self, row: int, entity: Entity) -> None:
        instances = sorted((name, each["type"]) for name, found in entity["attrs"].items() for each in found)
        self._store_text(row, _LOADED, msgspec.json.encode((entity["type"], instances)))


async def count_layouts(
    table: EntityTable, column: TableColumn, reader: RowReader, turns: LoopTurns
) -> list[tuple[list[str], str, str, int]]:
    counts: Counter[tuple[tuple[str, ...], str, str]] = Counter()
    for start in range(0, len(table), _ROWS_PER_STEP):
        rows = np.flatnonzero(table.type_codes[start : start + _ROWS_PER_STEP]) + start
        for _ in range(_PASSES_MAX):  # a change of layout meanwhile unloads its cell again
            await reader.load_cells([column], rows)
            rows = rows[table.type_codes[rows] != 0]
            if column.kinds[rows].all():
                break
        rows = rows[column.kinds[rows] != UNLOADED]
        texts = column.texts
        codes, entities = np.unique(column.numbers[rows], return_counts=True)
        for code, count in zip(codes.tolist(), entities.tolist(), strict=True):
            types, instances = _decode(texts[int(code)])
            counts[types, "", ""] += count
            for name, kind in instances:
                counts[types, name, kind] += count
            turns.exclude_step_from_limit()
            await turns.give_way()
    return [(list(types), name, kind, count) for (types, name, kind), count in counts.items()]
