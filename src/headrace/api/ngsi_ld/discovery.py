"""Which entity types and attributes there are (6.25-28)."""

from typing import Any

from headrace.api.ngsi_ld.common import Api
from headrace.api.ngsi_ld.exchange import Exchange
from headrace.twins.model.names import expand_name
from headrace.wires.http.messages import Response


def add_routes(api: Api) -> None:
    api.route("GET", "/types", types, {"details", "count"})
    api.route("GET", "/types/{type}", one_type)
    api.route("GET", "/attributes", attributes, {"details", "count"})
    api.route("GET", "/attributes/{attr}", one_attribute)


async def types(x: Exchange) -> Response:
    details, census = x.flag("details"), await x.twins.operations.census(x.call)
    return _counted(
        x, census.type_details(x.context) if details else census.type_list(x.context), len(census.types)
    )


async def one_type(x: Exchange) -> Response:
    name = expand_name(x.path["type"], x.context, "type")
    return x.reply((await x.twins.operations.census(x.call)).type_information(name, x.context))


async def attributes(x: Exchange) -> Response:
    details, census = x.flag("details"), await x.twins.operations.census(x.call)
    document = census.attribute_details(x.context) if details else census.attribute_list(x.context)
    return _counted(x, document, len(census.attributes))


async def one_attribute(x: Exchange) -> Response:
    name = expand_name(x.path["attr"], x.context, "attribute name")
    return x.reply((await x.twins.operations.census(x.call)).attribute_information(name, x.context))


def _counted(x: Exchange, document: Any, count: int) -> Response:
    return x.reply(document, headers={"NGSILD-Results-Count": str(count)} if x.flag("count") else None)
