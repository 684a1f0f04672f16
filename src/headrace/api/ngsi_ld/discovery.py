"""Which entity types and attributes there are (6.25-28)."""

from typing import Any

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import HttpExchange
from headrace.twins.model.names import expand_name
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    api.route("GET", "/types", types, {"details", "count"})
    api.route("GET", "/types/{type}", one_type)
    api.route("GET", "/attributes", attributes, {"details", "count"})
    api.route("GET", "/attributes/{attr}", one_attribute)


async def types(x: HttpExchange) -> Response:
    details, type_catalog = x.flag("details"), await x.twins.operations.type_catalog(x.call)
    return _counted(
        x,
        type_catalog.type_details(x.context) if details else type_catalog.type_list(x.context),
        len(type_catalog.types),
    )


async def one_type(x: HttpExchange) -> Response:
    name = expand_name(x.path["type"], x.context, "type")
    return x.reply((await x.twins.operations.type_catalog(x.call)).type_information(name, x.context))


async def attributes(x: HttpExchange) -> Response:
    details, type_catalog = x.flag("details"), await x.twins.operations.type_catalog(x.call)
    document = (
        type_catalog.attribute_details(x.context) if details else type_catalog.attribute_list(x.context)
    )
    return _counted(x, document, len(type_catalog.attributes))


async def one_attribute(x: HttpExchange) -> Response:
    name = expand_name(x.path["attr"], x.context, "attribute name")
    return x.reply((await x.twins.operations.type_catalog(x.call)).attribute_information(name, x.context))


def _counted(x: HttpExchange, document: Any, count: int) -> Response:
    return x.reply(document, headers={"NGSILD-Results-Count": str(count)} if x.flag("count") else None)
