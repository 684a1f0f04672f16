"""An entity as a GeoJSON Feature (4.5.16)."""

from typing import Any

from headrace.twins.model.entity import LOCATION, Entity, find_instance
from headrace.twins.model.geometry import NESTING


def looks_like_geometry(value: Any) -> bool:
    """Whether it is meant as one. It may still be invalid."""
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and (kind in NESTING or kind == "GeometryCollection")


def geometry_of(entity: Entity, name: str = LOCATION) -> Any:
    """The geometry of the default instance, or else of the first. None if the attribute is no GeoProperty."""
    instances = entity["attrs"].get(name)
    if not instances:
        return None
    instance = find_instance(instances, None) or instances[0]
    return (
        instance["value"]
        if instance["type"] == "GeoProperty" and isinstance(instance["value"], dict)
        else None
    )


def feature(entity_id: str, rendered: dict[str, Any], geometry: Any) -> dict[str, Any]:
    properties = {member: value for member, value in rendered.items() if member != "id"}
    return {"id": entity_id, "type": "Feature", "geometry": geometry, "properties": properties}


def feature_collection(features: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "FeatureCollection", "features": features}
