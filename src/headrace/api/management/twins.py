"""The twins that this server holds. Registered sources are not asked."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.paging import Listing, Page, PageInput, page
from headrace.twins import calls
from headrace.twins.facade import Twins
from headrace.twins.model.entity import LOCATION
from headrace.twins.model.geojson import geometry_of
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.tenants import check_tenant_name
from headrace.wires.http.errors import HttpError

Types = Annotated[str, Meta(description="An NGSI-LD type selection.")]
Condition = Annotated[str, Meta(description="An NGSI-LD query, such as `speed>1400`.")]
IdText = Annotated[str, Meta(max_length=200, description="Text that the id must hold, in any case.")]
Bbox = Annotated[str, Meta(description="west,south,east,north, in degrees.")]


class EntitySearch(PageInput):
    type: Types = ""
    q: Condition = ""
    search: IdText = ""
    sort: Annotated[
        str, Meta(description="An attribute, `id`, `type` or `modifiedAt`. `-` before it reverses the order.")
    ] = ""


class LocationSearch(Input):
    type: Types = ""
    q: Condition = ""
    search: IdText = ""
    bbox: Bbox = ""
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 2000


class TypeRow(View):
    type: str
    count: int
    attributes: list[str]


class Located(View):
    id: str
    type: str
    geometry: dict[str, Any]


class Locations(View):
    items: list[Located]
    more: bool


class LoadingProgress(View):
    """Both are null unless a search waits. `percent` is of the `stage`."""

    stage: Literal["entities", "attributes"] | None = None
    percent: int | None = None


def twin_call(call: ManagementCall) -> calls.Call:
    check_tenant_name(call.namespace)
    return calls.Call(call.namespace, CORE, call.principal, local=True)


def add_entities(api: ManagementApi, twins: Twins) -> None:
    whole = Rendering(CORE, sys_attrs=True)

    @api.route("GET", "/twins/types")
    async def list_types(call: ManagementCall, query: Listing) -> Page[TypeRow]:
        """The entity types, each with its count and its attributes."""
        type_catalog = await twins.local.type_catalog(twin_call(call))
        rows = (
            TypeRow(
                CORE.compact(name), type_catalog.entity_counts[name], sorted(map(CORE.compact, attributes))
            )
            for name, attributes in type_catalog.types.items()
        )
        return page(rows, query, "type")

    @api.route("GET", "/twins/loading")
    async def get_loading_progress(call: ManagementCall) -> LoadingProgress:
        """How far the server has read the twins, for a search that is the first to need an attribute."""
        progress = await twins.local.load_progress(twin_call(call).namespace)
        return LoadingProgress() if progress is None else LoadingProgress(progress[0], int(100 * progress[1]))

    @api.route("GET", "/twins/entities")
    async def list_entities(call: ManagementCall, query: EntitySearch) -> Page[dict[str, Any]]:
        """Search the entities. They come in NGSI-LD's normalized form, by default the oldest first."""
        order = f"{query.sort[1:]};desc" if query.sort.startswith("-") else query.sort
        wanted = entity_query(query.type, query.q, query.search, orderBy=order)
        wanted.limit, wanted.offset, wanted.count = query.limit, query.offset, True
        found = await twins.local.query(twin_call(call), wanted)
        return Page([render_entity(entity, whole) for entity in found.entities], found.total or 0)

    @api.route("GET", "/twins/entities/{entity}")
    async def get_entity(call: ManagementCall, entity: str) -> dict[str, Any]:
        """One entity."""
        asking = twin_call(call)
        found = await twins.local.fetch(asking.namespace, entity)
        if found is None:
            raise HttpError(404, f"there is no entity {shown(entity)}")
        asking.require_use("read", found)
        return render_entity(found, whole)

    @api.route("GET", "/twins/locations")
    async def list_locations(call: ManagementCall, query: LocationSearch) -> Locations:
        """Where each entity is."""
        wanted = entity_query(query.type, query.q, query.search, **_within(query.bbox))
        wanted.limit, wanted.attrs = query.limit, frozenset({LOCATION})
        found = await twins.local.query(twin_call(call), wanted)
        located = [
            Located(entity["id"], CORE.compact(entity["type"][0]), geometry)
            for entity in found.entities
            if (geometry := geometry_of(entity)) is not None
        ]
        return Locations(located, found.more)


def entity_query(types: str, q: str, search: str, **more: str) -> EntityQuery:
    pattern = "(?i)" + re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", search) if search else ""
    given = {"type": types, "q": q, "idPattern": pattern} | more
    return read_parameters({name: text for name, text in given.items() if text}, CORE)


def box_of(bbox: str) -> tuple[float, float, float, float]:
    try:
        west, south, east, north = map(float, bbox.split(","))
    except ValueError:
        raise HttpError(400, f"bbox: {shown(bbox)} is not west,south,east,north") from None
    west, south, east, north = max(west, -180), max(south, -90), min(east, 180), min(north, 90)
    if not (west < east and south < north):
        raise HttpError(400, "bbox: it is empty; west must be below east, and south below north")
    return west, south, east, north


def _within(bbox: str) -> dict[str, str]:
    if not bbox:
        return {}
    west, south, east, north = box_of(bbox)
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {"georel": "intersects", "geometry": "Polygon", "coordinates": str([ring])}
