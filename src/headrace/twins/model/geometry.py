"""GeoJSON geometries (4.7): their validity, their bounds, and geodesic distances between them."""

import math
from functools import cache
from itertools import chain
from typing import Any, Final

import msgspec

from headrace.core.once import Once
from headrace.twins.model.errors import BadRequestData, quoted

Geometry = dict[str, Any]
Bounds = tuple[float, float, float, float]  # west, south, east, north

POSITIONS_MAX: Final = 100_000

# How many arrays lie around each position.
NESTING: Final = {
    "Point": 0,
    "MultiPoint": 1,
    "LineString": 1,
    "MultiLineString": 2,
    "Polygon": 2,
    "MultiPolygon": 3,
}
# A long edge is straight in degrees (RFC 7946, 3.1.1), so it is cut up before it is projected.
_EDGE_DEGREES_MAX: Final = 0.25
_EDGE_PIECES_MAX: Final = 10_000
_REFINEMENTS: Final = 3
_NUMBERS: Final = frozenset({int, float})


def check_geometry(value: Any, member: str = "value") -> Geometry:
    """The geometry that `value` is, or that it spells as a JSON string (4.7.2)."""
    if isinstance(value, str):
        value = decode_json_text(value, member)
    kind = value.get("type") if isinstance(value, dict) else None
    if not isinstance(kind, str) or kind not in NESTING:
        raise BadRequestData(f"{member}: expected a GeoJSON geometry, of type {', '.join(NESTING)}")
    fault = _fault(value.get("coordinates"), kind, NESTING[kind])
    if fault is None and kind != "Point" and len(positions(value)) > POSITIONS_MAX:
        fault = f"there are more than {POSITIONS_MAX} positions"
    if fault is not None:
        raise BadRequestData(f"{member}: the coordinates of a {kind} are not valid: {fault}")
    geometry: Geometry = value
    return geometry


def load_libraries() -> None:
    """Call it before timing anything, since loading the libraries would use up much of a time limit."""
    import shapely  # noqa: F401

    _ellipsoid()


def decode_json_text(text: str, member: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise BadRequestData(f"{member}: {quoted(text)} is not JSON") from None


def positions(geometry: Geometry) -> list[list[float]]:
    nested: list[Any] = [geometry["coordinates"]]
    for _ in range(NESTING[geometry["type"]]):
        nested = list(chain.from_iterable(nested))
    return nested


def bounds(geometry: Geometry) -> Bounds:
    longitudes, latitudes = _columns(positions(geometry))
    return min(longitudes), min(latitudes), max(longitudes), max(latitudes)


class PreparedGeometry:
    """A geometry, with what comparing it needs. Each of those is worked out once."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.kind: str = geometry["type"]
        self.bounds = bounds(geometry)

    @Once
    def shape(self) -> Any:
        """For shapely, flat, and repaired if its rings cross."""
        import shapely

        return self._unrepaired if self.is_valid else shapely.make_valid(self._unrepaired)

    @Once
    def is_valid(self) -> bool:
        return self.kind == "Point" or bool(self._unrepaired.is_valid)

    @Once
    def points(self) -> Any:
        """An array with a row for each position."""
        import numpy

        return numpy.array(_columns(positions(self.geometry)), dtype=float).T.copy()

    @Once
    def offsets(self) -> list[Any]:
        """For each level of arrays, the innermost first: where each of them starts, and the last one ends."""
        import numpy

        arrays, offsets = [self.geometry["coordinates"]], []
        for _ in range(NESTING[self.kind]):
            offsets.append(numpy.cumsum([0, *map(len, arrays)]))
            arrays = list(chain.from_iterable(arrays))
        return offsets[::-1]

    @Once
    def _unrepaired(self) -> Any:
        import shapely

        if self.kind == "Point":
            return shapely.Point(self.geometry["coordinates"][:2])
        return shapely.from_ragged_array(shapely.GeometryType[self.kind.upper()], self.points, self.offsets)[
            0
        ]


def distance_m(one: Geometry, other: Geometry) -> float:
    """The shortest way between two geometries on the WGS 84 ellipsoid; 0 where they touch."""
    return gap_m(PreparedGeometry(one), PreparedGeometry(other))


def distances_m(origin: list[float], longitudes: Any, latitudes: Any) -> Any:
    """As `distance_m` from a point to each of these arrays' points."""
    import numpy

    starts = numpy.full(len(longitudes), float(origin[0])), numpy.full(len(longitudes), float(origin[1]))
    return numpy.asarray(_ellipsoid().inv(*starts, longitudes, latitudes)[2])


def gap_m(one: PreparedGeometry, other: PreparedGeometry) -> float:
    if one.kind == other.kind == "Point":
        return _between(one.geometry["coordinates"], other.geometry["coordinates"])
    if other.kind == "Point":
        one, other = other, one
    near, far = one.shape, other.shape
    if near.intersects(far):
        return 0.0
    import shapely

    start = shapely.shortest_line(near, far).coords[0]
    end = _nearest_position(start, far)
    for _ in range(0 if one.kind == "Point" else _REFINEMENTS):
        start = _nearest_position(end, near)
        end = _nearest_position(start, far)
    return _between(start, end)


def _columns(rows: list[list[float]]) -> tuple[list[float], list[float]]:
    return [row[0] for row in rows], [row[1] for row in rows]


def _nearest_position(origin: Any, target: Any) -> Any:
    """Seen in a projection that keeps the true distance and direction from `origin`."""
    import numpy
    import shapely

    def project(points: Any) -> Any:
        longitudes, latitudes = numpy.full(len(points), origin[0]), numpy.full(len(points), origin[1])
        azimuths, _, distances = _ellipsoid().inv(longitudes, latitudes, points[:, 0], points[:, 1])
        angles = numpy.radians(azimuths)
        return numpy.column_stack([distances * numpy.sin(angles), distances * numpy.cos(angles)])

    outline = target.boundary if target.geom_type.endswith("Polygon") else target
    pieces = shapely.segmentize(outline, max(_EDGE_DEGREES_MAX, outline.length / _EDGE_PIECES_MAX))
    east, north = shapely.shortest_line(shapely.Point(0, 0), shapely.transform(pieces, project)).coords[1]
    azimuth = math.degrees(math.atan2(east, north))
    return _ellipsoid().fwd(origin[0], origin[1], azimuth, math.hypot(east, north))[:2]


def _between(one: Any, other: Any) -> float:
    return float(_ellipsoid().inv(one[0], one[1], other[0], other[1])[2])


@cache
def _ellipsoid() -> Any:
    from pyproj import Geod

    return Geod(ellps="WGS84")


def _fault(nested: Any, kind: str, depth: int) -> str | None:
    if not isinstance(nested, list) or not nested:
        return f"expected an array that is not empty, got {quoted(nested)}"
    if depth == 0:
        if len(nested) < 2 or not _NUMBERS.issuperset(map(type, nested)):
            return f"a position is two or three numbers, not {quoted(nested)}"
        if not (-180 <= nested[0] <= 180 and -90 <= nested[1] <= 90):
            return f"{quoted(nested)} is not [longitude, latitude] in degrees"
        return None
    for item in nested:
        fault = _fault(item, kind, depth - 1)
        if fault is not None:
            return fault
    if depth == 1 and kind.endswith("LineString") and len(nested) < 2:
        return "a line needs two positions"
    if depth == 1 and kind.endswith("Polygon") and (len(nested) < 4 or nested[0] != nested[-1]):
        return "a ring needs four positions, of which the last repeats the first"
    return None
