"""Geometries for PostGIS, and geoqueries as SQL. Shapes are flat, in degrees, as in the plain evaluator."""

import struct
from typing import Any, Final

from headrace.storage.postgres.values import literal
from headrace.twins.model import Entity
from headrace.twins.query.geo import GeoQuery
from headrace.twins.query.geometry import Geometry

_CODES: Final = {
    "Point": 1,
    "LineString": 2,
    "Polygon": 3,
    "MultiPoint": 4,
    "MultiLineString": 5,
    "MultiPolygon": 6,
}
_FUNCTIONS: Final = {
    "within": "ST_Within",
    "contains": "ST_Contains",
    "intersects": "ST_Intersects",
    "equals": "ST_Equals",
    "disjoint": "ST_Disjoint",
    "overlaps": "ST_Overlaps",
}
# Within these of a limit, two libraries may round to different sides.
_DOUBT_M: Final = 0.001
_DOUBT_DEGREES: Final = 1e-9


def geometries_of(entity: Entity | None, attribute: str) -> list[Geometry]:
    instances = () if entity is None else entity["attrs"].get(attribute, ())
    values = [instance["value"] for instance in instances if instance["type"] == "GeoProperty"]
    return [value for value in values if isinstance(value, dict)]


def well_known_binary(geometry: Geometry) -> bytes:
    return _binary(geometry["type"], geometry["coordinates"])


def within_reach(geo: GeoQuery) -> str:
    """Holds for the `shape` of every match, and uses the index."""
    box = geo.bounds()
    return "true" if box is None else f"shape && ST_MakeEnvelope({', '.join(map(repr, map(float, box)))})"


def verdict(geo: GeoQuery) -> str:
    """Whether `shape` matches, or NULL where the plain evaluator must decide."""
    if geo.relation not in _FUNCTIONS and geo.geometry["type"] != "Point":
        return "NULL::boolean"
    other = f"ST_GeomFromWKB({literal(well_known_binary(geo.geometry))})"
    if geo.relation in _FUNCTIONS:
        return f"""CASE
            WHEN NOT (ST_IsValid(shape) AND ST_IsValid({other})) THEN NULL
            WHEN {_on_edge("shape", other)} OR {_on_edge(other, "shape")} THEN NULL
            ELSE {_FUNCTIONS[geo.relation]}(shape, {other}) END"""
    # An edge is straight in degrees for us, and an arc for PostGIS, so only points are measured there.
    distance = f"ST_Distance(shape::geography, {other}::geography)"
    is_near = "true" if geo.relation == "maxDistance" else "false"
    return f"""CASE
        WHEN GeometryType(shape) <> 'POINT' THEN NULL
        WHEN {distance} < {geo.distance_m - _DOUBT_M} THEN {is_near}
        WHEN {distance} > {geo.distance_m + _DOUBT_M} THEN NOT {is_near} END"""


def _on_edge(points: str, area: str) -> str:
    return (
        f"(ST_Dimension({points}) = 0 AND ST_Dimension({area}) = 2"
        f" AND ST_DWithin({points}, ST_Boundary({area}), {_DOUBT_DEGREES}))"
    )


def _binary(kind: str, coordinates: Any) -> bytes:
    head = struct.pack("<BI", 1, _CODES[kind])
    if kind == "Point":
        return head + struct.pack("<dd", *coordinates[:2])
    if kind == "LineString":
        return head + _line(coordinates)
    if kind == "Polygon":
        parts = [_line(ring) for ring in coordinates]
    else:
        parts = [_binary(kind.removeprefix("Multi"), part) for part in coordinates]
    return head + struct.pack("<I", len(parts)) + b"".join(parts)


def _line(positions: list[list[float]]) -> bytes:
    flat = [number for position in positions for number in position[:2]]
    return struct.pack(f"<I{len(flat)}d", len(positions), *flat)
