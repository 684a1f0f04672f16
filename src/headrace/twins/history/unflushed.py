"""What heads hold, in the forms in which history is stored. A flush and a read both start from these."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

import numpy as np

from headrace.core.reading import NO_NANOS
from headrace.twins.history.columns import (
    NO_ROWS,
    OTHER,
    Array,
    Columns,
    concatenated,
    places_in_runs,
    run_lengths,
    run_starts,
    value_columns,
)
from headrace.twins.history.head import ROW_BYTES, ROW_CODES, ROW_NAMES, EntityHead, Head
from headrace.twins.history.store import EntityHistory, SeriesName
from headrace.twins.history.window import FAR_FUTURE

ROW: Final = np.dtype({"names": ROW_NAMES, "formats": list(ROW_CODES), "itemsize": ROW_BYTES}, align=True)

_NANOS_SHIFT: Final = 48  # an ordinal's high bits are the nanoseconds past its instance's time


def new_record(entity_id: str, head: EntityHead) -> EntityHistory:
    return EntityHistory(entity_id, head.types, head.first_at, head.last_at)


def update_record(record: EntityHistory, head: EntityHead) -> bool:
    """Updates all but the record's series from the head. Returns whether more than `modified_at` changed."""
    before = record.types, record.deleted_at, record.has_lived, record.expires_at
    if record.types != head.types:
        record.types = list(dict.fromkeys(record.types + head.types))
    if record.modified_at < head.last_at:
        record.modified_at = head.last_at
    if head.has_lived:
        record.has_lived, record.deleted_at = True, head.deleted_at
    # History outlives an entity. Only one that has nothing but history can expire here.
    record.expires_at = None if record.has_lived else head.expires_at or record.expires_at
    return before != (record.types, record.deleted_at, record.has_lived, record.expires_at)


def series_name(label: Any) -> SeriesName:
    """The attribute and the datasetId of a key of `EntityHead.series`."""
    return (label, None) if isinstance(label, str) else label


def head_columns(keys: Mapping[Head, Mapping[int, int]], until: int = FAR_FUTURE) -> tuple[Columns, Columns]:
    """The instances stamped by `until`, and those of them that supersede stored ones of their times.

    For each head, the oldest first, `keys` gives the numbers of the wanted series their keys. Both results
    are in order. The second is for `is_replaced`, and has its instances' `nanos` in place of ordinals.
    """
    parts = [_rows_of(head, wanted, until) for head, wanted in keys.items() if wanted]
    columns = concatenated([part for part, _ in parts])
    if not len(columns):
        return NO_ROWS, NO_ROWS
    order = columns.keys.argsort(kind="stable")
    columns, replaces = columns[order], np.concatenate([each for _, each in parts])[order]
    nanos, ordinals = columns.ordinals, places_in_runs(columns.keys, columns.stamps)
    has_nanos = bool((nanos > 0).any())
    if has_nanos:
        ordinals = ordinals | nanos.clip(0).astype(np.int64) << _NANOS_SHIFT
    columns = replace(columns, ordinals=ordinals)
    if ((np.diff(columns.times) < 0) & (np.diff(columns.keys) == 0)).any():
        order = np.lexsort((columns.times, columns.keys))  # it keeps the order in which a time's rows came
        columns, replaces, nanos = columns[order], replaces[order], nanos[order]
    if not replaces.any():
        return columns.ordered() if has_nanos else columns, NO_ROWS
    replacing = replace(columns, ordinals=nanos).where(replaces)
    if not has_nanos:
        return columns.where(_outlasting(replaces, columns.keys, columns.times)), replacing
    is_kept = _outlasting(replaces & (nanos == NO_NANOS), columns.keys, columns.times)
    slots = columns.keys, columns.times, nanos.clip(0)
    order = np.lexsort(slots[::-1])
    is_kept[order] &= _outlasting(replaces[order], *(each[order] for each in slots))
    return columns.where(is_kept).ordered(), replacing


def _outlasting(replaces: Array, *slots: Array) -> Array:
    """The rows that no later one of the same slot replaces. The rows of a slot are together."""
    starts, places = run_starts(*slots), np.arange(len(replaces))
    last_replacing = np.maximum.reduceat(np.where(replaces, places, 0), starts)
    return np.asarray(places >= np.repeat(last_replacing, run_lengths(starts, len(replaces))))


def _rows_of(head: Head, keys: Mapping[int, int], until: int) -> tuple[Columns, Array]:
    """The rows in the order of arrival, with `nanos` as ordinals, and whether each replaces earlier ones."""
    rows = np.frombuffer(head.rows(), ROW)
    by_number = np.full(head.series_count, -1, np.int64)
    by_number[list(keys)] = list(keys.values())
    if len(keys) < len(by_number):
        rows = rows[(by_number >= 0).take(rows["series"])]
    if until != FAR_FUTURE:
        rows = rows[rows["stamp"] <= until]
    numbers, kinds, objects = rows["number"].copy(), rows["kind"].copy(), None
    if len(others := (kinds == OTHER).nonzero()[0]):
        values = [head.objects[index] for index in numbers[others].astype(np.intp).tolist()]
        objects = np.empty(len(rows), object)
        numbers[others], kinds[others], objects[others] = value_columns(values)
    times, shapes = rows["time"], rows["shape"].astype(np.intp)
    columns = Columns(
        by_number.take(rows["series"]),
        times,
        rows["stamp"],
        rows["nanos"],
        numbers,
        kinds,
        shapes,
        head.shapes.copy(),
        objects,
    )
    return columns, rows["replaces"]


def replaces_within(head: Head, ranges: list[tuple[str, str, int, int]]) -> bool:
    """Whether it has a replacement in one of them. Each is a namespace, an id, a start and an end."""
    rows = np.frombuffer(head.rows(), ROW)
    rows = rows[rows["replaces"] & (rows["time"] < max(end for *_, end in ranges))]
    for namespace, entity_id, start, end in set(ranges) if len(rows) else ():
        if (entity := head.namespaces.get(namespace, {}).get(entity_id)) is not None:
            numbers = rows["series"][(start <= rows["time"]) & (rows["time"] < end)]
            if np.isin(numbers, list(entity.series.values())).any():
                return True
    return False


def is_replaced(columns: Columns, replacing: Columns) -> Array:
    """For each row, whether one of `replacing`, from `head_columns`, takes its place."""
    found, is_exact = is_among(columns, replacing), replacing.ordinals != NO_NANOS
    if is_exact.any() and found.any():
        rows, exact = columns[found], replacing[is_exact]
        found[found] = is_among(rows, replacing[~is_exact]) | is_among(
            replace(rows, times=rows.times * 1000 + (rows.ordinals >> _NANOS_SHIFT)),
            replace(exact, times=exact.times * 1000 + exact.ordinals),
        )
    return found


def is_among(columns: Columns, others: Columns) -> Array:
    """For each row, whether one of `others` has the same key and time."""
    is_near = np.ones(len(others), np.bool_)
    for own, theirs in ((columns.keys, others.keys), (columns.times, others.times)):
        is_near &= (theirs >= own.min()) & (theirs <= own.max()) if len(own) else False
    keys, times = others.keys[is_near], others.times[is_near]
    if not len(keys):
        return np.zeros(len(columns), np.bool_)
    known_keys, known_times = np.unique(keys), np.unique(times)

    def paired(keys: Array, times: Array) -> Array:
        return known_keys.searchsorted(keys) * (len(known_times) + 1) + known_times.searchsorted(times)

    order = (pairs := paired(keys, times)).argsort()
    found = order[pairs[order].searchsorted(paired(columns.keys, columns.times), "right") - 1]
    return np.asarray((keys[found] == columns.keys) & (times[found] == columns.times))
