"""Refuses geometries that would take too long to compare on the event loop.

A comparison is one call into GEOS, which cannot be interrupted and is quadratic at worst. So unlike a `q`,
it has to be judged before it starts.
"""

from typing import Any, Final

from headrace.core.once import Once
from headrace.twins.model.errors import TooComplexQuery
from headrace.twins.model.geometry import Geometry, PreparedGeometry, positions

POSITION_PAIRS_MAX: Final = 10_000_000
# Pairs of edges whose boxes overlap. They may cross, and a crossing costs far more than a distance.
TANGLED_EDGES_MAX: Final = 10_000
REPAIRED_EDGES_MAX: Final = 500  # the same, in a polygon that is not valid
# Unless one of two geometries is a point, their distance takes several projections of each position.
MEASURED_POSITIONS_MAX: Final = 25_000

_PAIRS_AT_A_TIME: Final = 2_000_000
_NEIGHBOURS: Final = 3  # an edge meets itself, the one before it and the one after it


class CostedGeometry(PreparedGeometry):
    """A geometry that can estimate the cost of comparing it."""

    def check_against(self, other: "CostedGeometry", for_distance: bool) -> None:
        sizes = self._size, other._size
        is_measured = for_distance and "Point" not in (self.kind, other.kind)
        if sizes[0] * sizes[1] > POSITION_PAIRS_MAX or (is_measured and sum(sizes) > MEASURED_POSITIONS_MAX):
            raise TooComplexQuery(
                f"geoQ: comparing {sizes[0]} positions with {sizes[1]} takes too long; simplify them"
            )
        passed = self._limit_passed or other._limit_passed
        if passed or self._is_tangled_with(other):
            raise TooComplexQuery(
                f"geoQ: over {passed or TANGLED_EDGES_MAX} pairs of edges may cross; simplify them"
            )

    @Once
    def _size(self) -> int:
        return len(positions(self.geometry))

    @Once
    def _limit_passed(self) -> int | None:
        """The limit that a polygon's own overlapping edges exceed, if any."""
        if not self.kind.endswith("Polygon") or self._size**2 <= REPAIRED_EDGES_MAX:
            return None
        pairs = self._count_own_pairs()
        if pairs > TANGLED_EDGES_MAX:
            return TANGLED_EDGES_MAX
        return REPAIRED_EDGES_MAX if pairs > REPAIRED_EDGES_MAX and not self.is_valid else None

    def _count_own_pairs(self) -> int:
        """It stops once they are too many."""
        import shapely

        edges = shapely.linestrings(self._edges)
        tree, step = shapely.STRtree(edges), _PAIRS_AT_A_TIME // self._size
        pairs = -_NEIGHBOURS * len(edges)
        for start in range(0, len(edges), step):
            pairs += tree.query(edges[start : start + step]).shape[1]
            if pairs > TANGLED_EDGES_MAX:
                break
        return pairs

    def _is_tangled_with(self, other: "CostedGeometry") -> bool:
        if self.kind.endswith("Point") or other.kind.endswith("Point"):
            return False
        if self._size * other._size <= TANGLED_EDGES_MAX:
            return False
        import numpy

        few, many = sorted((self, other), key=lambda costed: costed._size)
        west, south, east, north = many._boxes
        box = few._boxes[:, :, None]  # so that each meets each
        overlaps = (box[0] <= east) & (west <= box[2]) & (box[1] <= north) & (south <= box[3])
        return int(numpy.count_nonzero(overlaps)) > TANGLED_EDGES_MAX

    @property
    def _edges(self) -> Any:
        """The start and the end of each."""
        import numpy

        starts = numpy.delete(numpy.arange(self._size), self.offsets[0][1:] - 1)
        return numpy.stack([self.points[starts], self.points[starts + 1]], axis=1)

    @Once
    def _boxes(self) -> Any:
        """The rows are the edges' west, south, east and north."""
        import numpy

        starts, ends = self._edges.transpose(1, 2, 0)
        return numpy.vstack([numpy.minimum(starts, ends), numpy.maximum(starts, ends)]).copy(order="C")


class LastGeometry:
    """Caches the last geometry, since all subscriptions are tested against the same one in turn."""

    def __init__(self) -> None:
        self._costed: CostedGeometry | None = None

    def of(self, geometry: Geometry) -> CostedGeometry:
        if self._costed is None or self._costed.geometry is not geometry:
            self._costed = CostedGeometry(geometry)
        return self._costed
