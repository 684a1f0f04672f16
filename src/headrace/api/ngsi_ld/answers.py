"""Turns the entities that a read found into its answer: joined, projected and rendered."""

from contextlib import suppress
from typing import Any

from msgspec import Raw

from headrace.api.ngsi_ld.exchange import HttpExchange
from headrace.api.ngsi_ld.media import GEO_JSON, preference
from headrace.api.ngsi_ld.queries import join_of, projection_of, view_of
from headrace.twins.calls import Call
from headrace.twins.model.entity import LOCATION, Entity
from headrace.twins.model.errors import BadRequestData, Forbidden, ResourceNotFound, TooManyResults
from headrace.twins.model.geojson import feature, feature_collection, geometry_of
from headrace.twins.model.names import expand_name
from headrace.twins.model.older_versions import conformed, parse_minor_version
from headrace.twins.model.projection import EVERYTHING, Projection
from headrace.twins.model.rendering import render_entity
from headrace.twins.query.joins import LINKED_ENTITIES_MAX, links
from headrace.twins.state.packing import unpack
from headrace.twins.state.templates import has_templates, render_packed


class EntityAnswer:
    """Create it before the read, so that a bad parameter is refused before any work is done."""

    def __init__(self, x: HttpExchange) -> None:
        self._x = x
        self.view = view_of(x)
        self.projection = projection_of(x)
        self.join = join_of(x)
        self.status = 200
        self.headers: dict[str, str] = {}
        if not self.projection.keeps_all:
            self.join.check_depth(self.projection.link_depth, "pick or omit")
        self._geometry = LOCATION
        if "geometryProperty" in x.params:
            if x.accept != GEO_JSON:
                raise BadRequestData(f"geometryProperty needs Accept: {GEO_JSON}")
            self._geometry = expand_name(x.params["geometryProperty"], x.context, "geometryProperty")
        self._minor_version = None
        if (version := preference(x.request, "ngsi-ld")) is not None:
            with suppress(BadRequestData):  # RFC 7240: a preference that is not understood is ignored
                self._minor_version = parse_minor_version(version, "Prefer")
                self.headers["Preference-Applied"] = f"ngsi-ld=1.{self._minor_version}"

    @property
    def can_render_packed(self) -> bool:
        """Whether entities are answered as they are stored, so that they need not be decoded."""
        is_reshaped = self.join.depth or self._minor_version is not None or self._x.accept == GEO_JSON
        return self.projection.keeps_all and not is_reshaped and has_templates(self.view)

    def encoded(self, packed: bytes) -> Raw:
        return Raw(render_packed(packed, self.view))

    async def document(self, entities: list[Entity], as_list: bool) -> Any:
        linked = await self._linked(entities) if self.join.depth else {}
        rendered = self._rendered(entities, linked)
        if self._minor_version is not None:
            minor, context = self._minor_version, self.view.context
            older = self._rendered(
                [conformed(entity, minor, context) for entity in entities],
                {entity_id: conformed(entity, minor, context) for entity_id, entity in linked.items()},
            )
            if older != rendered:
                rendered, self.status = older, 203
        if not as_list and not rendered[0]:
            raise ResourceNotFound(f"pick and omit leave nothing of {entities[0]['id']}")
        rendered = [document for document in rendered if document]
        if not (as_list or self.join.flat):  # 4.5.23.3: a flat join is always an array
            return rendered[0]
        return feature_collection(rendered) if self._x.accept == GEO_JSON else rendered

    def _rendered(self, entities: list[Entity], linked: dict[str, Entity]) -> list[dict[str, Any]]:
        view, joined = self.view, self.join.apply(entities, self.projection, linked.get)
        if self._x.accept != GEO_JSON:
            return [render_entity(entity, view) for entity in joined]
        # A Feature has its id and geometry even where a projection leaves them out of its properties.
        whole = entities + [linked.get(entity.get("id", ""), entity) for entity in joined[len(entities) :]]
        datasets = Projection(dataset_ids=self.projection.dataset_ids)
        return [
            feature(
                source.get("id", ""),
                render_entity(entity, view),
                geometry_of(datasets.apply(source), self._geometry),
            )
            for source, entity in zip(whole, joined, strict=True)
        ]

    async def _linked(self, entities: list[Entity]) -> dict[str, Entity]:
        call = self._x.call.copy()
        call.entity_map, call.params = None, {}
        found = {entity["id"]: entity for entity in entities}
        asked = set(found) | self.join.contained_by
        level = [self.projection.apply(entity) for entity in entities]
        for _ in range(self.join.depth):
            targets = list(dict.fromkeys(t for entity in level for _, t in links(entity) if t not in asked))
            asked.update(targets)
            if len(asked) > LINKED_ENTITIES_MAX + len(entities):
                raise TooManyResults(
                    f"join reaches more than {LINKED_ENTITIES_MAX} entities; lower joinLevel"
                )
            readable = await self._readable(call, targets)
            found.update(readable)
            level = list(readable.values())
        return found

    async def _readable(self, call: Call, entity_ids: list[str]) -> dict[str, Entity]:
        twins = self._x.twins
        found: dict[str, Entity] = {}
        if twins.forwarder.is_local(call):  # together, since each read may be a round trip
            for packed in await twins.local.read_packed(call.namespace, entity_ids):
                if packed is not None:
                    entity = unpack(packed)
                    found[entity["id"]] = entity
        else:
            for entity_id in entity_ids:
                with suppress(ResourceNotFound, Forbidden):
                    found[entity_id] = await twins.operations.retrieve(call, entity_id, None, EVERYTHING)
        return {key: entity for key, entity in found.items() if call.may_use("read", entity)}
