"""The geoquery language (4.10)."""

import math
import re
from collections.abc import Iterator
from typing import Any, Final

from headrace.core.once import Once
from headrace.twins.model.entity import LOCATION, Entity
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.geometry import (
    NESTING,
    Bounds,
    Geometry,
    PreparedGeometry,
    check_geometry,
    decode_json_text,
    gap_m,
    load_libraries,
)
from headrace.twins.model.jsonld.context import Context
from headrace.twins.query.budget import Budget
from headrace.twins.query.geometry_cost import CostedGeometry, LastGeometry

_NEAR: Final = re.compile(r"near;(maxDistance|minDistance)==(\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)", re.ASCII)
_TOPOLOGICAL: Final = ("within", "contains", "intersects", "equals", "disjoint", "overlaps")
# No degree of latitude, and no degree of longitude on the equator, is shorter.
_DEGREE_M_MIN: Final = 110_500
_ON_THE_LOOP: Final = LastGeometry()


class GeoQuery:
    def __init__(self, relation: str, distance_m: float, geometry: Geometry, attribute: str) -> None:
        self.relation = relation  # `maxDistance`, `minDistance`, or one of `_TOPOLOGICAL`
        self.distance_m = distance_m
        self.geometry = geometry
        self.attribute = attribute
        self._reference = CostedGeometry(geometry)
        self.reach = _widened(self._reference.bounds, distance_m)  # the box of all that may match

    def bounds(self) -> Bounds | None:
        """A box that every match touches, or None where matches lie anywhere."""
        return None if self.relation in ("disjoint", "minDistance") else self.reach

    def matches(self, entity: Entity) -> bool:
        return any(map(self._matches_target, map(PreparedGeometry, geometries_of(entity, self.attribute))))

    def matches_in_time(self, entity: Entity) -> bool:
        """For the event loop. It raises `TooComplexQuery` for an entity that takes too long."""
        budget = Budget("geoQ")
        has_several = len(entity["attrs"].get(self.attribute, ())) > 1
        for target in map(_ON_THE_LOOP.of, geometries_of(entity, self.attribute)):
            if has_several:
                load_libraries()
                budget.check()
            if self._is_within_reach(target):
                self._reference.check_against(target, self.relation not in _TOPOLOGICAL)
                if self._relates_to(target):
                    return True
            elif self.bounds() is None:
                return True
        return False

    def may_match_inside(self, area: Geometry) -> bool:
        """Whether something that lies in `area` could match, as a registration's entities do (4.7.1).

        It is for the event loop, and raises `TooComplexQuery` for an area that would take too long.
        """
        if self.bounds() is None:
            return True
        target = _ON_THE_LOOP.of(area)
        if not self._is_within_reach(target):
            return False
        self._reference.check_against(target, self.relation not in _TOPOLOGICAL)
        if self.relation in _TOPOLOGICAL:
            return bool(target.shape.intersects(self._reference.shape))
        return gap_m(self._reference, target) <= self.distance_m

    def members(self, context: Context) -> dict[str, Any]:
        """As the `geoQ` member would spell it."""
        near = f"near;{self.relation}=={self.distance_m:.15g}"
        return {
            "georel": self.relation if self.relation in _TOPOLOGICAL else near,
            "geometry": self.geometry["type"],
            "coordinates": self.geometry["coordinates"],
            **({} if self.attribute == LOCATION else {"geoproperty": context.compact(self.attribute)}),
        }

    @Once
    def prepared_area(self) -> Any:
        """For shapely, made ready for many points. None unless the geometry is a valid area."""
        if not (self.geometry["type"].endswith("Polygon") and self._reference.is_valid):
            return None
        import shapely

        shapely.prepare(self._reference.shape)
        return self._reference.shape

    def _matches_target(self, target: PreparedGeometry) -> bool:
        return self._relates_to(target) if self._is_within_reach(target) else self.bounds() is None

    def _is_within_reach(self, target: PreparedGeometry) -> bool:
        return _boxes_touch(self.reach, target.bounds)

    def _relates_to(self, target: PreparedGeometry) -> bool:
        if self.relation in _TOPOLOGICAL:
            return bool(getattr(target.shape, self.relation)(self._reference.shape))
        return (gap_m(self._reference, target) <= self.distance_m) == (self.relation == "maxDistance")


def geometries_of(entity: Entity, attribute: str) -> Iterator[Geometry]:
    for instance in entity["attrs"].get(attribute, ()):
        if instance["type"] == "GeoProperty" and isinstance(instance["value"], dict):  # or else a deletion
            yield instance["value"]


def parse_geo_query(
    georel: object, geometry: object, coordinates: object, geoproperty: object, context: Context
) -> GeoQuery:
    """`coordinates` is an array or its JSON text. A `geoproperty` of None is `location`."""
    for member, value in (("georel", georel), ("geometry", geometry), ("coordinates", coordinates)):
        if value is None:
            raise BadRequestData(f"{member}: missing; a geoquery needs georel, geometry and coordinates")
    if not isinstance(geometry, str) or geometry not in NESTING:
        raise BadRequestData(f"geometry: {quoted(geometry)} is not one of {', '.join(NESTING)}")
    if isinstance(coordinates, str):
        coordinates = decode_json_text(coordinates, "coordinates")
    reference = check_geometry({"type": geometry, "coordinates": coordinates}, "coordinates")
    if geoproperty is not None and not (isinstance(geoproperty, str) and geoproperty):
        raise BadRequestData(f"geoproperty: {quoted(geoproperty)} is not an attribute name")
    attribute = context.expand(geoproperty) if isinstance(geoproperty, str) else LOCATION
    if isinstance(georel, str) and georel in _TOPOLOGICAL:
        return GeoQuery(georel, 0, reference, attribute)
    near = _NEAR.fullmatch(georel) if isinstance(georel, str) else None
    if near is None or not 0 < float(near[2]) < math.inf:
        raise BadRequestData(
            f"georel: {quoted(georel)} is not one of {', '.join(_TOPOLOGICAL)}, "
            "near;maxDistance==METRES or near;minDistance==METRES, with a distance above 0"
        )
    return GeoQuery(near[1], float(near[2]), reference, attribute)


def parse_geo_object(document: object, context: Context) -> GeoQuery:
    """The `geoQ` member of a query or a subscription (5.2.13)."""
    if not isinstance(document, dict):
        raise BadRequestData(f"geoQ: expected an object, got {quoted(document)}")
    georel, geometry, coordinates = map(document.get, ("georel", "geometry", "coordinates"))
    return parse_geo_query(georel, geometry, coordinates, document.get("geoproperty"), context)


def _widened(box: Bounds, distance_m: float) -> Bounds:
    if not distance_m:
        return box
    degrees = distance_m / _DEGREE_M_MIN
    south, north = max(box[1] - degrees, -90), min(box[3] + degrees, 90)
    margin = degrees / max(math.cos(math.radians(max(-south, north))), 1e-12)
    west, east = box[0] - margin, box[2] + margin
    if west < -180 or east > 180 or max(-south, north) == 90:  # it reaches around the back of the globe
        west, east = -180, 180
    return west, south, east, north


def _boxes_touch(one: Bounds, other: Bounds) -> bool:
    return one[0] <= other[2] and other[0] <= one[2] and one[1] <= other[3] and other[1] <= one[3]
