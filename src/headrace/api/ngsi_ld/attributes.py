"""Writing the attributes of one entity (6.6, 6.7)."""

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.entities import carry_out, without_id, write_of
from headrace.api.ngsi_ld.exchange import HttpExchange
from headrace.twins.calls import Write
from headrace.twins.model.attribute_values import NO_NULLS, completed
from headrace.twins.model.entity import DEFAULT_DATASET, SCOPE, VALUE_MEMBER, Instance
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.expansion import attribute_iri, expand_fragment, expand_instance
from headrace.twins.model.names import checked_uri
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    for method, path, handler, params in (
        ("POST", "attrs", append, {"options"}),
        ("PATCH", "attrs", update, set()),
        ("PATCH", "attrs/{attr}", patch, set()),
        ("PUT", "attrs/{attr}", replace, set()),
        ("DELETE", "attrs/{attr}", delete, {"datasetId", "deleteAll"}),
    ):
        api.route(
            method,
            "/entities/{id}/" + path,
            handler,
            params | {"type"},
            body=None if method == "DELETE" else dict,
        )
        api.route(method, "/entities//" + path, without_id, only_refuses=True)


async def append(x: HttpExchange) -> Response:
    write = write_of(x, "appendAttrs", expand_fragment(x.body, x.context, NO_NULLS))
    write.overwrite = not x.options(["noOverwrite"])
    return await carry_out(x, write)


async def update(x: HttpExchange) -> Response:
    return await carry_out(x, write_of(x, "updateEntity", expand_fragment(x.body, x.context)))


async def patch(x: HttpExchange) -> Response:
    return await carry_out(
        x, _to_one_instance(x, "updateAttrs", expand_instance(x.path["attr"], x.body, x.context))
    )


async def replace(x: HttpExchange) -> Response:
    """The body is the instance (5.6.19.3). Some clients put it under the attribute's name."""
    name = x.path["attr"]
    is_fragment = list(x.body) == [name] and name not in VALUE_MEMBER.values()
    written = x.body[name] if is_fragment and isinstance(x.body[name], dict) else x.body
    instance = completed(
        expand_instance(name, written, x.context, NO_NULLS), attribute_iri(name, x.context), name
    )
    return await carry_out(x, _to_one_instance(x, "replaceAttrs", instance))


async def delete(x: HttpExchange) -> Response:
    write = write_of(x, "deleteAttrs")
    write.attribute = attribute_iri(x.path["attr"], x.context)
    write.delete_all = x.flag("deleteAll")
    if x.params.get("datasetId", DEFAULT_DATASET) != DEFAULT_DATASET:
        write.dataset_id = checked_uri(x.params["datasetId"], "datasetId")
    return await carry_out(x, write)


def _to_one_instance(x: HttpExchange, operation: str, instance: Instance) -> Write:
    name = attribute_iri(x.path["attr"], x.context)
    if name == SCOPE:
        raise BadRequestData("scope is no attribute; change it by updating or merging the entity")
    write = write_of(x, operation, {"attrs": {name: [instance]}})
    write.attribute, write.dataset_id = name, instance.get("datasetId")
    return write
