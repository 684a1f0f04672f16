"""Refuses geometries that would take too long to compare on the event loop.

A comparison is one call into GEOS, which cannot be interrupted and is quadratic at worst. So unlike a `q`,
it has to be judged before it starts.
"""

from typing import Any, Final

from headrace.twins.errors import TooComplexQuery
from headrace.twins.query.geometry import NESTING, Geometry, positions, unrepaired_shape

POSITION_PAIRS_MAX: Final = 10_000_000
# Pairs of edges whose boxes overlap. They may cross, and a crossing costs far more than a distance.
TANGLED_EDGES_MAX: Final = 10_000
REPAIRED_EDGES_MAX: Final = 500  # the same, in a polygon that is not valid

_PAIRS_AT_A_TIME: Final = 2_000_000
_NEIGHBOURS: Final = 3  # an edge meets itself, the one before it and the one after it


class Outline:
    """What the cost of comparing a geometry depends on. One that is itself too tangled is refused."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._size = sum(1 for _ in positions(geometry))
        if geometry["type"].endswith("Polygon"):
            self._check_tangle(self, TANGLED_EDGES_MAX)
            if self._size**2 > REPAIRED_EDGES_MAX and not unrepaired_shape(geometry).is_valid:
                self._check_tangle(self, REPAIRED_EDGES_MAX)

    def check_against(self, other: "Outline") -> None:
        if self._size * other._size > POSITION_PAIRS_MAX:
            raise TooComplexQuery(
                f"geoQ: comparing {self._size} positions with {other._size} takes too long; simplify them"
            )
        if not self._geometry["type"].endswith("Point") and not other._geometry["type"].endswith("Point"):
            self._check_tangle(other, TANGLED_EDGES_MAX)

    def _check_tangle(self, other: "Outline", pairs_max: int) -> None:
        if self._size * other._size <= pairs_max:
            return
        import shapely

        tree, edges = shapely.STRtree(self._edges()), other._edges()
        pairs = -_NEIGHBOURS * len(edges) if other is self else 0
        step = _PAIRS_AT_A_TIME // self._size
        for start in range(0, len(edges), step):
            pairs += tree.query(edges[start : start + step]).shape[1]
            if pairs > pairs_max:
                raise TooComplexQuery(f"geoQ: over {pairs_max} pairs of edges may cross; simplify them")

    def _edges(self) -> Any:
        import numpy
        import shapely

        lines = [self._geometry["coordinates"]]
        for _ in range(NESTING[self._geometry["type"]] - 1):
            lines = [line for part in lines for line in part]
        points = numpy.array([position[:2] for line in lines for position in line], dtype=float)
        last_of_each_line = numpy.cumsum([len(line) for line in lines]) - 1
        starts = numpy.delete(numpy.arange(len(points)), last_of_each_line)
        return shapely.linestrings(numpy.stack([points[starts], points[starts + 1]], axis=1))
