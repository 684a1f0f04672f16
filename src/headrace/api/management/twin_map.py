"""The twins on a map, clustered here, so that every one that is in view is under some mark."""

from typing import Annotated, Any

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View
from headrace.api.management.twins import Bbox, Condition, IdText, Types, box_of, entity_query, twin_call
from headrace.twins.facade import Twins
from headrace.twins.model.geojson import geometry_of
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.state.packing import unpack

Box = Annotated[tuple[float, float, float, float], Meta(description="West, south, east and north.")]


class MapSearch(Input):
    type: Types = ""
    q: Condition = ""
    search: IdText = ""
    bbox: Bbox = ""
    across: Annotated[int, Meta(ge=1, le=64, description="The most marks across the view.")] = 16


class Mark(View):
    """One twin has an `id`, and a `geometry` if it is large enough to be drawn in outline."""

    count: int
    centre: tuple[float, float]
    bounds: Box
    type: str | None
    id: str | None
    geometry: dict[str, Any] | None


class Listed(View):
    id: str
    type: str


class Map(View):
    """`total` and `bounds` are of all located matches. The rest is of those in view."""

    total: int
    bounds: Box | None
    in_view: int
    types: dict[str, int]
    listed: list[Listed]
    marks: list[Mark]


def add_twin_map(api: ManagementApi, twins: Twins) -> None:
    @api.route("GET", "/twins/map")
    async def get_map(call: ManagementCall, query: MapSearch) -> Map:
        """The located twins, in clusters that suit the view."""
        asking, view = twin_call(call), box_of(query.bbox) if query.bbox else None
        wanted = entity_query(query.type, query.q, query.search)
        found = await twins.local.clusters(asking, wanted, view, query.across)
        shapes = [each.id for each in found.clusters if each.id and each.is_shape]
        packed = dict(zip(shapes, await twins.local.read_packed(asking.namespace, shapes), strict=True))
        marks = []
        for each in found.clusters:
            entity = unpack(stored) if (stored := packed.get(each.id or "")) else None
            geometry = geometry_of(entity) if entity and asking.may_use("read", entity) else None
            type_name = each.type and CORE.compact(each.type)
            marks.append(Mark(each.size, each.centre, each.bounds, type_name, each.id, geometry))
        types = {CORE.compact(name): count for name, count in found.types.items()}
        listed = [Listed(entity_id, CORE.compact(name)) for entity_id, name in found.listed]
        return Map(found.total, found.bounds, found.in_view, types, listed, marks)
