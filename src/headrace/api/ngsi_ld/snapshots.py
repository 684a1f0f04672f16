"""Snapshots over HTTP (6.36-38)."""

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import HttpExchange
from headrace.twins.model.errors import BadRequestData
from headrace.wires.http.messages import Response


def add_routes(api: NgsiApi) -> None:
    api.route("POST", "/snapshots", create, body=dict)
    api.route("DELETE", "/snapshots", purge, {"q"})
    api.route("GET", "/snapshots/{id}", retrieve)
    api.route("PATCH", "/snapshots/{id}", update, body=dict)
    api.route("DELETE", "/snapshots/{id}", delete)
    api.route("POST", "/snapshots/{id}/clone", clone, body=dict)


async def create(x: HttpExchange) -> Response:
    return x.created("/snapshots", x.twins.snapshots.create(x.call, x.body))


async def clone(x: HttpExchange) -> Response:
    return x.created("/snapshots", x.twins.snapshots.clone(x.call, x.uri(), x.body))


async def retrieve(x: HttpExchange) -> Response:
    return x.reply(x.twins.snapshots.status(x.call, x.uri()))


async def update(x: HttpExchange) -> Response:
    return x.reply(x.twins.snapshots.update(x.call, x.uri(), x.body))


async def delete(x: HttpExchange) -> Response:
    x.twins.snapshots.delete(x.call, x.uri())
    return x.no_content()


async def purge(x: HttpExchange) -> Response:
    if "q" not in x.params:
        raise BadRequestData("q is missing; it selects the snapshots to delete, as in q=snapshotPriority<5")
    x.twins.snapshots.purge(x.call, x.params["q"])
    return x.no_content()
