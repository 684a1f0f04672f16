"""A geoquery, tried on a column of bounding boxes. It must agree with `GeoQuery.matches`.

Points are decided here. Any other geometry is decided here only if it is outside the query's box.
"""

from typing import Final

import numpy as np

from headrace.twins.model.entity import Entity
from headrace.twins.model.geometry import bounds, distances_m, positions
from headrace.twins.query.filters import ColumnFilter, StepAllowance, Verdict, with_undecided
from headrace.twins.query.geo import GeoQuery, geometries_of
from headrace.twins.state.arrays import Indexes, Mask, Numbers, Rows, grown
from headrace.twins.state.columns import ABSENT, UNLOADED, Batch, TableColumn, single_instance_values
from headrace.twins.state.packing import EntityLayout, unpack

_POINT: Final = 2
_SHAPES: Final = 3

_EARTH_RADIUS_M: Final = 6_371_008.8
# A distance on a sphere is within 0.6% of that on the ellipsoid, and within a metre where floats fall short.
SPHERE_ERROR: Final = 0.007
SPHERE_ERROR_M: Final = 1.0
_POINTS_PER_CALL_MAX: Final = 2048
_EDGE_TESTS_PER_CALL_MAX: Final = 4_000_000  # points times edges, the worst case of a call into GEOS


def spherical_distances_m(origin: list[float], longitudes: Numbers, latitudes: Numbers) -> Numbers:
    """By the haversine formula, which takes a twentieth of the time of a geodesic."""
    from_east, from_north = np.radians(origin[:2])
    east, north = np.radians(longitudes), np.radians(latitudes)
    across = np.cos(from_north) * np.cos(north) * np.sin((east - from_east) / 2) ** 2
    half_chord = np.sqrt(np.minimum(np.sin((north - from_north) / 2) ** 2 + across, 1))
    distances: Numbers = 2 * _EARTH_RADIUS_M * np.arcsin(half_chord)
    return distances


class GeoColumn(TableColumn):
    """Its `numbers` are the boxes' western edges. A point has only those and `south`."""

    def __init__(self, attribute: str) -> None:
        super().__init__(("place", attribute), attribute)
        self.south = self.east = self.north = self.numbers

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + self.south.nbytes * (3 if self.has_seen(_SHAPES) else 1)

    def grow(self, capacity: int) -> None:
        super().grow(capacity)
        self.south = grown(self.south, capacity)
        if self.has_seen(_SHAPES):
            self.east, self.north = grown(self.east, capacity), grown(self.north, capacity)

    def boxes(self, rows: Indexes) -> tuple[Indexes, Numbers]:
        """Those of the rows that have a place, and their western, southern, eastern and northern edges."""
        rows = rows[self.kinds[rows] >= _POINT]
        boxes = np.stack([self.numbers[rows], self.south[rows]] * 2)
        shapes = np.flatnonzero(self.kinds[rows] == _SHAPES)
        boxes[2, shapes], boxes[3, shapes] = self.east[rows[shapes]], self.north[rows[shapes]]
        return rows, boxes

    def put(self, row: int, entity: Entity) -> None:
        geometries = list(geometries_of(entity, self.source))
        if not geometries:
            self._store(row, ABSENT)
        elif len(geometries) == 1 and geometries[0]["type"] == "Point":
            self._store(row, _POINT, geometries[0]["coordinates"][0])
            self.south[row] = geometries[0]["coordinates"][1]
        else:
            if not self.has_seen(_SHAPES):
                self.east, self.north = np.zeros_like(self.south), np.zeros_like(self.south)
            west, south, east, north = zip(*map(bounds, geometries), strict=True)
            self._store(row, _SHAPES, min(west))
            self.south[row], self.east[row], self.north[row] = min(south), max(east), max(north)

    def put_same_layout(self, layout: EntityLayout, alike: Batch) -> bool:
        values = single_instance_values(layout, self.source, alike)
        # The attribute's type is in the layout, so the first tells whether all are geometries.
        is_geometry = bool(values) and any(geometries_of(unpack(alike[0][1]), self.source))
        if is_geometry and all(isinstance(each, dict) and each["type"] == "Point" for each in values):
            self._store_all(alike, _POINT, [each["coordinates"][0] for each in values])
            self.south[[row for row, _ in alike]] = [each["coordinates"][1] for each in values]
            return True
        return super().put_same_layout(layout, alike)


class GeoFilter(ColumnFilter):
    def __init__(self, column: GeoColumn, geo: GeoQuery, allowance: StepAllowance) -> None:
        self._column = column
        self._geo = geo
        self._allowance = allowance
        self._points_per_call = min(
            _EDGE_TESTS_PER_CALL_MAX // len(positions(geo.geometry)), _POINTS_PER_CALL_MAX
        )

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        column, (west, south, east, north) = self._column, self._geo.reach
        kinds, longitudes, latitudes = column.kinds[rows], column.numbers[rows], column.south[rows]
        starts_in_reach = (longitudes <= east) & (latitudes <= north)
        points = (kinds == _POINT) & starts_in_reach & (longitudes >= west) & (latitudes >= south)
        in_reach, undecided = points, kinds == UNLOADED
        if column.has_seen(_SHAPES):
            ends_in_reach = (column.east[rows] >= west) & (column.north[rows] >= south)
            shapes = (kinds == _SHAPES) & starts_in_reach & ends_in_reach
            in_reach, undecided = points | shapes, undecided | shapes
        matches = np.zeros_like(wanted) if self._geo.bounds() else (kinds > ABSENT) & ~in_reach
        places = (points & wanted).nonzero()[0]
        if len(places):
            matches[places], undecided[places] = self._try_points(longitudes[places], latitudes[places])
        return with_undecided(matches, undecided)

    def _try_points(self, longitudes: Numbers, latitudes: Numbers) -> tuple[Mask, Mask]:
        """For points within the query's box: which match, and which are undecided."""
        geo, count = self._geo, len(longitudes)
        if geo.distance_m and geo.geometry["type"] == "Point":
            is_near = self._are_near(longitudes, latitudes)
            return is_near if geo.relation == "maxDistance" else ~is_near, np.zeros(count, bool)
        matches, undecided = np.zeros(count, bool), np.ones(count, bool)
        if geo.prepared_area is not None:
            for start in range(0, count, self._points_per_call):
                if self._allowance.is_spent():
                    break
                part = slice(start, start + self._points_per_call)
                matches[part], undecided[part] = self._try_in_area(longitudes[part], latitudes[part])
        return matches, undecided

    def _are_near(self, longitudes: Numbers, latitudes: Numbers) -> Mask:
        origin, limit_m = self._geo.geometry["coordinates"], self._geo.distance_m
        distances = spherical_distances_m(origin, longitudes, latitudes)
        close_calls = np.abs(distances - limit_m) <= limit_m * SPHERE_ERROR + SPHERE_ERROR_M
        if np.count_nonzero(close_calls):
            distances[close_calls] = distances_m(origin, longitudes[close_calls], latitudes[close_calls])
        return distances <= limit_m

    def _try_in_area(self, longitudes: Numbers, latitudes: Numbers) -> tuple[Mask | bool, Mask | bool]:
        import shapely

        relation, area = self._geo.relation, self._geo.prepared_area
        if relation in ("contains", "equals", "overlaps"):  # a point does none of these to an area
            return False, False
        if relation == "within":
            return shapely.contains_xy(area, longitudes, latitudes), False
        touches = shapely.intersects_xy(area, longitudes, latitudes)
        matches = touches if relation in ("intersects", "maxDistance") else ~touches
        return matches, ~touches if self._geo.distance_m else False
