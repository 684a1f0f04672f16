"""Groups located entities by the cells of a map's grid, so that any number of them fits on a screen."""

from collections import Counter
from statistics import fmean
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


class Patch(NamedTuple):
    """The entities of one shard in one cell, or a single one that is large."""

    cell: tuple[int, int]
    cluster: Cluster
    height: float  # of its centre on the map, in the units of longitude


class Grid(NamedTuple):
    """What one shard has in a view."""

    total: int
    bounds: Box | None
    in_view: int
    cell_size: float
    patches: list[Patch]
    shapes: list[tuple[float, int, Patch]]  # each with its extent, and its place in the order of creation
    types: dict[str, int]
    listed: list[tuple[int, str, str]]  # the place, the id and the type of the first in view


def gridded(
    table: EntityTable, rows: Indexes, codes: Indexes, boxes: Numbers, view: Box | None, across: int
) -> Grid:
    """`codes` has the type code of each of `rows`, and `boxes` a column. Up to `across` cells span the view.

    It runs in a thread, so it reads of the table only what never changes.
    """
    if not len(rows):
        return Grid(0, None, 0, 0, [], [], {}, [])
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

    heights = _mercator(y)
    columns, lines = (x // cell).astype(np.int64), (heights // cell).astype(np.int64)

    def patch(members: Indexes) -> Patch:
        first, *others = {type_of(code) for code in np.unique(codes[members]).tolist()}
        only_id = table.id_at(int(rows[members[0]])) if len(members) == 1 else None
        centre = float(x[members].mean()), float(y[members].mean())
        cluster = Cluster(
            len(members), _around(boxes[:, members]), centre, None if others else first, only_id
        )
        return Patch(
            (int(columns[members[0]]), int(lines[members[0]])), cluster, float(heights[members].mean())
        )

    small = np.delete(np.arange(len(rows)), large)
    cells = columns[small] * 2**33 + lines[small]
    order = cells.argsort()
    groups = np.split(small[order], np.flatnonzero(np.diff(cells[order])) + 1) if len(small) else []
    shapes = [
        (sizes.item(at), table.number_at(rows.item(at)), patch(np.array([at]))) for at in large.tolist()
    ]
    types: Counter[str] = Counter()
    for code, count in zip(*(each.tolist() for each in np.unique(codes, return_counts=True)), strict=True):
        types[type_of(code)] += count
    listed = [
        (table.number_at(row), table.id_at(row), type_of(codes.item(at)))
        for at, row in enumerate(rows[:LISTED_MAX].tolist())
    ]
    return Grid(total, bounds, len(rows), float(cell), [*map(patch, groups)], shapes, dict(types), listed)


def clustered(grids: list[Grid]) -> Clusters:
    """Merges the shards' grids of one view into clusters."""
    by_extent = sorted((each for grid in grids for each in grid.shapes), key=lambda each: (-each[0], each[1]))
    shapes = [patch for _, _, patch in by_extent]
    by_cell: dict[tuple[int, int], list[Patch]] = {}
    for patch in [*(patch for grid in grids for patch in grid.patches), *shapes[SHAPES_MAX:]]:
        by_cell.setdefault(patch.cell, []).append(patch)
    cell_size = max((grid.cell_size for grid in grids), default=0)
    patches = _merged([_joined(by_cell[cell]) for cell in sorted(by_cell)], cell_size)
    return Clusters(
        sum(grid.total for grid in grids),
        box_around([grid.bounds for grid in grids]),
        sum(grid.in_view for grid in grids),
        [patch.cluster._replace(is_shape=True) for patch in shapes[:SHAPES_MAX]]
        + [patch.cluster for patch in patches],
        dict(sum((Counter(grid.types) for grid in grids), Counter[str]())),
        [each[1:] for each in sorted(each for grid in grids for each in grid.listed)[:LISTED_MAX]],
    )


def box_around(boxes: list[Box | None]) -> Box | None:
    if not any(boxes):
        return None
    wests, souths, easts, norths = zip(*filter(None, boxes), strict=True)
    return min(wests), min(souths), max(easts), max(norths)


def _merged(patches: list[Patch], cell_size: float) -> list[Patch]:
    """A town on the edge of a cell would get marks that overlap, so a patch joins a larger one beside it."""
    leaders: dict[tuple[int, int], tuple[complex, list[Patch]]] = {}
    for patch in sorted(patches, key=lambda each: each.cluster.size, reverse=True):
        centre, (column, row) = complex(patch.cluster.centre[0], patch.height) / cell_size, patch.cell
        beside = (leaders.get((column + across, row + up)) for across in (-1, 0, 1) for up in (-1, 0, 1))
        near = (each for each in beside if each is not None and abs(each[0] - centre) < _MERGED_WITHIN)
        (next(near, None) or leaders.setdefault(patch.cell, (centre, [])))[1].append(patch)
    return [_joined(parts) for _, parts in leaders.values()]


def _joined(patches: list[Patch]) -> Patch:
    if len(patches) == 1:
        return patches[0]
    clusters = [patch.cluster for patch in patches]
    sizes = [cluster.size for cluster in clusters]
    x, y = (fmean([cluster.centre[axis] for cluster in clusters], sizes) for axis in (0, 1))
    first, *others = {cluster.type for cluster in clusters}
    bounds = box_around([cluster.bounds for cluster in clusters])
    assert bounds is not None
    joined = Cluster(sum(sizes), bounds, (x, y), None if others else first, None)
    return Patch(patches[0].cell, joined, fmean([patch.height for patch in patches], sizes))


def _around(boxes: Numbers) -> Box:
    return float(boxes[0].min()), float(boxes[1].min()), float(boxes[2].max()), float(boxes[3].max())


def _mercator(latitudes: Numbers) -> Numbers:
    """Web Mercator's y for these latitudes, scaled to degrees of longitude."""
    radians = np.radians(latitudes.clip(-_LATITUDE_MAX, _LATITUDE_MAX))
    projected: Numbers = np.degrees(np.arcsinh(np.tan(radians)))
    return projected
