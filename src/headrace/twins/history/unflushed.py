"""What heads hold, in the forms in which history is stored. A flush and a read both start from these."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from headrace.twins.history.columns import Array, Columns, columns_of
from headrace.twins.history.head import ROW_WIDTH, EntityHead, SeriesHead
from headrace.twins.history.store import EntityHistory
from headrace.twins.history.window import FAR_FUTURE


def updated(record: EntityHistory | None, entity_id: str, head: EntityHead) -> EntityHistory:
    """A copy of the record, with what the head knows besides its series."""
    if record is None:
        record = EntityHistory(entity_id, head.types, head.first_at, head.last_at)
    has_lived = record.has_lived or head.has_lived
    return msgspec.structs.replace(
        record,
        types=record.types if record.types == head.types else list(dict.fromkeys(record.types + head.types)),
        modified_at=max(record.modified_at, head.last_at),
        deleted_at=head.deleted_at if head.has_lived else record.deleted_at,
        has_lived=has_lived,
        # History outlives an entity. Only one that has nothing but history can expire here.
        expires_at=None if has_lived else head.expires_at or record.expires_at,
    )


def head_columns(
    series: Iterable[tuple[int, list[SeriesHead]]], until: int = FAR_FUTURE
) -> tuple[Columns, Columns]:
    """The instances stamped by `until`, and those of them that supersede stored ones of their times.

    Each series comes with its key, and with its heads, the oldest first.
    """
    rows: list[Any] = []
    keys, counts, replacing = [], [], []
    for key, heads in series:
        before = len(rows)
        for head in heads:
            first = len(rows)
            rows += head.rows
            # The loop may be in the middle of a row, or of a write.
            end = len(rows) - len(rows) % ROW_WIDTH
            while end > first and rows[end - ROW_WIDTH + 1] > until:
                end -= ROW_WIDTH
            del rows[end:]
            if head.replacing:
                low, high = first // ROW_WIDTH, end // ROW_WIDTH
                replacing += [low + row for row in head.replacing.copy() if low + row < high]
        keys.append(key)
        counts.append((len(rows) - before) // ROW_WIDTH)
    columns = columns_of(
        np.repeat(np.array(keys, np.int64), counts), *(rows[n::ROW_WIDTH] for n in range(ROW_WIDTH))
    )
    replacements = columns[np.array(replacing, np.intp)]
    if replacing:
        latest = last_match(columns, replacements)
        columns = columns.where((latest < 0) | (np.take(replacing, latest) <= np.arange(len(columns))))
    return columns, replacements


def last_match(columns: Columns, others: Columns) -> Array:
    """For each row, the index of the last of `others` with the same key and time, or -1. There are others."""
    keys, times = np.unique(others.keys), np.unique(others.times)

    def paired(rows: Columns) -> Array:
        return keys.searchsorted(rows.keys) * (len(times) + 1) + times.searchsorted(rows.times)

    order = (pairs := paired(others)).argsort(kind="stable")
    found = order[pairs[order].searchsorted(paired(columns), "right") - 1]
    return np.where((others.keys[found] == columns.keys) & (others.times[found] == columns.times), found, -1)
