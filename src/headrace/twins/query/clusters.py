"""Groups located entities by the cells of a map's grid, so that any number of them fits on a screen."""

from typing import Final, NamedTuple

import numpy as np

from headrace.twins.state.arrays import Indexes, Numbers
from headrace.twins.state.table import EntityTable

Box = tuple[float, float, float, float]  # west, south, east and north, in degrees

CELLS_ACROSS_MAX: Final = 64  # along either side of the view, which bounds the number of clusters
SHAPES_MAX: Final = 200
LISTED_MAX: Final = 50

_LATITUDE_MAX: Final = 85.0511  # where the square of the Web Mercator projection ends
_CELL_MIN: Final = 2.0**-24
_MERGED_WITHIN: Final = 0.7  # of a cell


class Cluster(NamedTuple):
    size: int
    bounds: Box
    centre: tuple[float, float]
    type: str | None  # if all its entities have the same
    id: str | None  # if it is one entity
    is_shape: bool = False  # one entity that is large enough to be drawn in outline


class Clusters(NamedTuple):
    total: int
    bounds: Box | None  # of all matches, in view or not
    in_view: int
    clusters: list[Cluster]
    types: dict[str, int]  # of those in view, by their first type
    listed: list[tuple[str, str]]  # the id and the type of the first in view


def clustered(
    table: EntityTable, rows: Indexes, codes: Indexes, boxes: Numbers, view: Box | None, across: int
) -> Clusters:
    """`codes` has the type code of each of `rows`, and `boxes` a column. Up to `across` cells span the view.

    It runs in a thread, so it reads of the table only what never changes.
    """
    if not len(rows):
        return Clusters(0, None, 0, [], {}, [])
    total, bounds = len(rows), _around(boxes)
    west, south, east, north = view or bounds
    is_seen = (boxes[2] >= west) & (boxes[0] <= east) & (boxes[3] >= south) & (boxes[1] <= north)
    rows, codes, boxes = rows[is_seen], codes[is_seen], boxes[:, is_seen]
    # A power of two, so that the cells stay where they are while the map is moved.
    wanted = max(
        (east - west) / across, float(np.ptp(_mercator(np.array([south, north])))) / CELLS_ACROSS_MAX
    )
    cell = 2.0 ** np.ceil(np.log2(max(wanted, _CELL_MIN)))

    def type_of(code: int) -> str:
        return table.type_sets[code][0]

    sizes = np.maximum(boxes[2] - boxes[0], _mercator(boxes[3]) - _mercator(boxes[1]))
    large = np.flatnonzero(sizes > cell / 2)
    large = large[np.argsort(-sizes[large], kind="stable")][:SHAPES_MAX]
    # The part of a box that is in view places it, so that its mark is never off the screen.
    x = (boxes[0].clip(west, east) + boxes[2].clip(west, east)) / 2
    y = (boxes[1].clip(south, north) + boxes[3].clip(south, north)) / 2

    def cluster(members: Indexes, is_shape: bool = False) -> Cluster:
        first, *others = {type_of(code) for code in np.unique(codes[members]).tolist()}
        only_id = table.id_at(int(rows[members[0]])) if len(members) == 1 else None
        centre = float(x[members].mean()), float(y[members].mean())
        common_type = None if others else first
        return Cluster(len(members), _around(boxes[:, members]), centre, common_type, only_id, is_shape)

    small = np.delete(np.arange(len(rows)), large)
    cells = (x[small] // cell).astype(np.int64) * 2**33 + (_mercator(y[small]) // cell).astype(np.int64)
    order = cells.argsort()
    groups = np.split(small[order], np.flatnonzero(np.diff(cells[order])) + 1) if len(small) else []
    groups = _merged(groups, x / cell, _mercator(y) / cell)
    clusters = [cluster(np.array([each]), True) for each in large.tolist()] + list(map(cluster, groups))
    types: dict[str, int] = {}
    for code, count in zip(*(each.tolist() for each in np.unique(codes, return_counts=True)), strict=True):
        types[type_of(code)] = types.get(type_of(code), 0) + count
    listed = [
        (table.id_at(row), type_of(codes.item(at))) for at, row in enumerate(rows[:LISTED_MAX].tolist())
    ]
    return Clusters(total, bounds, len(rows), clusters, types, listed)


def _merged(groups: list[Indexes], x: Numbers, y: Numbers) -> list[Indexes]:
    """A town on the edge of a cell would get marks that overlap, so a group joins a larger one beside it."""
    leaders: dict[tuple[int, int], tuple[complex, list[Indexes]]] = {}
    for group in sorted(groups, key=len, reverse=True):
        centre = complex(x[group].mean(), y[group].mean())
        column, row = int(x[group[0]] // 1), int(y[group[0]] // 1)
        beside = (leaders.get((column + across, row + up)) for across in (-1, 0, 1) for up in (-1, 0, 1))
        near = (each for each in beside if each is not None and abs(each[0] - centre) < _MERGED_WITHIN)
        (next(near, None) or leaders.setdefault((column, row), (centre, [])))[1].append(group)
    return [np.concatenate(parts) for _, parts in leaders.values()]


def _around(boxes: Numbers) -> Box:
    return float(boxes[0].min()), float(boxes[1].min()), float(boxes[2].max()), float(boxes[3].max())


def _mercator(latitudes: Numbers) -> Numbers:
    """In the units of longitude."""
    radians = np.radians(latitudes.clip(-_LATITUDE_MAX, _LATITUDE_MAX))
    projected: Numbers = np.degrees(np.arcsinh(np.tan(radians)))
    return projected
