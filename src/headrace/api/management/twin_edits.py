"""Creating, changing and deleting twins by hand. As in NGSI-LD, a registered source gets what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, time_text
from headrace.api.management.twins import twin_call
from headrace.api.ngsi_ld.media import decoded
from headrace.twins.calls import BatchResult, UpdateResult, Write
from headrace.twins.facade import Twins
from headrace.twins.model.attribute_values import NO_NULLS
from headrace.twins.model.entity import VALUE_MEMBER, Instance, find_instance
from headrace.twins.model.expansion import attribute_iri, expand_entity, expand_fragment, expand_instance
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.names import checked_uri
from headrace.twins.write.names import attribute_name
from headrace.wires.http.errors import HttpError

Dataset = Annotated[str | None, Meta(description="Which instance. By default the one without a datasetId.")]


class Created(View):
    id: str


class Setting(Input):
    value: Annotated[Any, Meta(description="Any JSON. For a Relationship it is the other twin's id.")]
    unit_code: Annotated[str | None, Meta(description="By default it stays as it is.")] = None
    dataset_id: Dataset = None
    type: Annotated[
        Literal["Property", "Relationship", "GeoProperty"] | None,
        Meta(
            description="Of an attribute that is new. By default a Property, or for `location` a GeoProperty."
        ),
    ] = None


class OneInstance(Input):
    dataset_id: Dataset = None


def check_document(call: ManagementCall) -> None:
    """The body is held to the limits of NGSI-LD's own resources, such as its depth."""
    if "@context" in decoded(call.request.body):
        raise HttpError(400, "@context: names here follow the core @context; use /ngsi-ld/v1 for another")


@contextmanager
def creating_tenant(twins: Twins, call: ManagementCall) -> Iterator[None]:
    """A namespace becomes a tenant with the first thing that is created in it."""
    tenant = twin_call(call).tenant
    if tenant in twins.tenants:
        yield
        return
    with twins.tenants.making(tenant, call.principal):
        yield
        twins.tenants.ensure(tenant)


def add_twin_edits(api: ManagementApi, twins: Twins) -> None:
    async def carry_out(call: ManagementCall, write: Write) -> None:
        asking = twin_call(call)
        asking.local = False
        result = await twins.operations.write(asking, write)
        if isinstance(result, UpdateResult) and result.partial:
            raise HttpError(502, f"not all was written: {result.not_updated[0]['reason']}")
        if isinstance(result, BatchResult) and result.partial:
            raise HttpError(502, f"not all was written: {result.errors[0]['error'].get('detail')}")

    async def find(
        call: ManagementCall, entity: str, name: str, dataset_id: str | None
    ) -> tuple[str, Instance | None]:
        """The attribute's name, for which a signal's id does as well, and its present instance."""
        found = await twins.local.fetch(twin_call(call).namespace, checked_uri(entity, "id"))
        attributes = {} if found is None else found["attrs"]
        if CORE.expand(name) not in attributes and CORE.expand(attribute_name(name)) in attributes:
            name = attribute_name(name)
        return name, find_instance(attributes.get(attribute_iri(name, CORE), []), dataset_id)

    @api.route("POST", "/twins/entities", needs="write", status=201)
    async def create_entity(call: ManagementCall, body: dict[str, Any]) -> Created:
        """Create a twin from an NGSI-LD entity, normalized or concise, in the core @context."""
        check_document(call)
        entity = expand_entity(body, CORE)
        call.audit_action, call.audit_target = "entity.create", entity["id"]
        with creating_tenant(twins, call):
            await carry_out(call, Write("createEntity", entity["id"], entity))
        return Created(entity["id"])

    @api.route("DELETE", "/twins/entities/{entity}", needs="write")
    async def delete_entity(call: ManagementCall, entity: str) -> None:
        """Delete a twin. Its history stays."""
        call.audit_action = "entity.delete"
        await carry_out(call, Write("deleteEntity", checked_uri(entity, "id")))

    @api.route("PUT", "/twins/entities/{entity}/attributes/{attribute}", needs="write")
    async def set_attribute(call: ManagementCall, entity: str, attribute: str, body: Setting) -> None:
        """Give an attribute a value, or add it. A reading gets the present time and a good quality."""
        if body.value is None:
            raise HttpError(400, "value: it cannot be null; delete the attribute instead")
        check_document(call)
        call.audit_action = "attribute.set"
        if isinstance(body.value, int | float):  # text may be personal, and erasure does not reach the log
            call.audit_detail = str(body.value)[:40]
        name, old = await find(call, entity, attribute, body.dataset_id)
        kind = old["type"] if old else body.type or ("GeoProperty" if name == "location" else "Property")
        given = {"unitCode": body.unit_code, "datasetId": body.dataset_id}
        document = {"type": kind, VALUE_MEMBER[kind]: body.value} | {key: v for key, v in given.items() if v}
        if old is None:
            fragment = expand_fragment({name: document}, CORE, NO_NULLS)
            if not fragment["attrs"]:
                raise HttpError(400, f"{name} is set by the server")
            await carry_out(call, Write("updateEntity", entity, fragment))
            return
        if "observedAt" in old:
            document["observedAt"] = time_text(twins.gate.clock.now_ms())
        if CORE.expand("quality") in old.get("attrs", {}):
            document["quality"] = {"type": "Property", "value": "GOOD"}
        iri = attribute_iri(name, CORE)
        write = Write(
            "updateAttrs", entity, {"attrs": {iri: [expand_instance(name, document, CORE, NO_NULLS)]}}
        )
        write.attribute, write.dataset_id = iri, body.dataset_id
        await carry_out(call, write)

    @api.route("DELETE", "/twins/entities/{entity}/attributes/{attribute}", needs="write")
    async def delete_attribute(call: ManagementCall, entity: str, attribute: str, query: OneInstance) -> None:
        """Delete an attribute. Its history stays."""
        call.audit_action = "attribute.delete"
        name, _ = await find(call, entity, attribute, query.dataset_id)
        write = Write("deleteAttrs", entity)
        write.attribute, write.dataset_id = attribute_iri(name, CORE), query.dataset_id
        await carry_out(call, write)
