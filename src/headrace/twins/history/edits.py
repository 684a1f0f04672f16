"""Changes to history that is stored already. Each runs as one step of maintenance, after a flush."""

from dataclasses import replace

import msgspec
import numpy as np

from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.columns import Array, Columns, columns_of, concatenated
from headrace.twins.history.points import ID_PREFIX, instance_id, parse_instance_id, points_of, tag_of
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.scan import InstanceRange, Series, SeriesScanner
from headrace.twins.history.store import EntityHistory, SeriesName
from headrace.twins.model import shapes
from headrace.twins.model.entity import Instance

Copy = tuple[EntityHistory, dict[SeriesName, Columns]]


def delete_entity(rewriter: Rewriter, namespace: str, record: EntityHistory) -> None:
    rewriter.state.dropped_keys += [key for _, _, key in (*record.series, *record.tiers)]
    rewriter.update.entities[namespace, record.id] = None


def delete_series(rewriter: Rewriter, record: EntityHistory, keys: list[int]) -> None:
    """The caller stores the record."""
    rewriter.state.dropped_keys += keys + [own for key, _, own in record.tiers if key in keys]
    record.tiers = [each for each in record.tiers if each[0] not in keys]
    record.series = [each for each in record.series if each[2] not in keys]


def find_instance(
    scanner: SeriesScanner, entity_id: str, series: Series, wanted: str
) -> tuple[Columns, bool] | None:
    """The instance with that id, and whether the series has others."""
    parsed = parse_instance_id(wanted)
    if parsed is None:
        return None
    stamp, ordinal = parsed

    def cannot_hold_it(info: BlockInfo) -> bool:
        return stamp is not None and not info.stamp_min <= stamp <= info.stamp_max

    found, count, tag = None, 0, tag_of(entity_id, series)
    for part in scanner.parts(series, InstanceRange(), cannot_hold_it):
        count += part.instances if isinstance(part, BlockInfo) else len(part)
        if isinstance(part, Columns):
            alike = part[(part.ordinals == ordinal) & (stamp is None or part.stamps == stamp)]
            for row, point in enumerate(points_of(alike, tag, InstanceRange(), backwards=False)):
                if instance_id(point) == wanted:
                    found = alike[row : row + 1].with_key(series.key)
        if found is not None and count > 1:
            break
    return None if found is None else (found, count > 1)


def delete_instance(rewriter: Rewriter, row: Columns) -> None:
    def is_it(rows: Columns) -> Array:
        return np.asarray(
            (rows.keys == row.keys) & (rows.stamps == row.stamps) & (rows.ordinals == row.ordinals)
        )

    rewriter.remove(rewriter.blocks_around(row), is_it)


def replace_instance(rewriter: Rewriter, row: Columns, instance: Instance, at: int) -> None:
    """Replaces an instance, which keeps its id and the time of its recording."""
    delete_instance(rewriter, row)
    stamp, old_shape = int(row.stamps[0]), msgspec.json.decode(row.shapes[row.shape_indexes[0]])
    kept = {ID_PREFIX: old_shape[ID_PREFIX]} if ID_PREFIX in old_shape else {}
    time, value, shape = shapes.split(instance | kept, stamp)
    edited = columns_of(row.keys, [time], [stamp], [value], [shapes.modified(shape, at)])
    rewriter.add(replace(edited, ordinals=row.ordinals), rewriter.new_number())


def add_copies(rewriter: Rewriter, namespace: str, copies: list[Copy]) -> None:
    """Adds history to a snapshot. A series that an earlier query of the snapshot copied is skipped."""
    ids = [original.id for original, _ in copies]
    stored = {record.id: record for record in rewriter.reader.entities(namespace, ids, (), "", False)}
    parts = []
    for original, series in copies:
        record = stored.get(original.id) or msgspec.structs.replace(original, series=[], tiers=[])
        taken = {(name, dataset_id) for name, dataset_id, _ in record.series}
        for name, columns in series.items():
            if name not in taken and len(columns):
                record.series.append((*name, rewriter.new_key()))
                parts.append(columns.with_key(record.series[-1][2]))
        rewriter.update.entities[namespace, record.id] = record
    rewriter.add(concatenated(parts), rewriter.new_number())
