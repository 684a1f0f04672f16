"""Subscriptions to entities (6.10, 6.11) and to registrations (6.12, 6.13) over HTTP."""

from contextlib import suppress
from typing import Final

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import PAGING_PARAMS, HttpExchange, plain_json
from headrace.api.ngsi_ld.media import decoded, linked_context, preference
from headrace.twins.federation.errors import LoopDetected
from headrace.twins.federation.source_notifications import SourceNotifications
from headrace.twins.federation.subscriptions import RECEIVING_PATH
from headrace.twins.model.errors import BadRequestData, NgsiError
from headrace.twins.model.older_versions import parse_minor_version
from headrace.twins.subscriptions.catalog import Catalog
from headrace.wires.http.messages import Request, Response

_OPTIONS: Final = ("sysAttrs",)


def add_routes(api: NgsiApi, collection: str, catalog: Catalog) -> None:
    async def create(x: HttpExchange) -> Response:
        if x.twins.registry.identity.is_loop(x.call.tenant, x.call.headers):  # it would notify twice
            raise LoopDetected("this subscription was forwarded by this very broker")
        return x.created(collection, await catalog.create(x.call, x.body))

    async def query(x: HttpExchange) -> Response:
        (limit, offset, _), found = x.paging(), catalog.owned(x.call)
        sys_attrs = bool(x.options(_OPTIONS))
        page = await catalog.describe(found[offset : offset + limit], x.context, sys_attrs)
        return x.reply_page(page, len(found) > offset + limit, len(found), headers=_applied(x))

    async def retrieve(x: HttpExchange) -> Response:
        [document] = await catalog.describe(
            [catalog.get(x.call, x.uri())], x.context, bool(x.options(_OPTIONS))
        )
        return x.reply(document, headers=_applied(x))

    async def update(x: HttpExchange) -> Response:
        await catalog.update(x.call, x.uri(), x.body)
        return x.no_content()

    async def delete(x: HttpExchange) -> Response:
        await catalog.delete(x.call, x.uri())
        return x.no_content()

    api.route("POST", collection, create, creates=True, body=dict)
    api.route("GET", collection, query, PAGING_PARAMS | {"options"})
    api.route("GET", collection + "/{id}", retrieve, {"options"})
    api.route("PATCH", collection + "/{id}", update, body=dict)
    api.route("DELETE", collection + "/{id}", delete)


def add_receiving_route(api: NgsiApi, notifications: SourceNotifications) -> None:
    """Sources notify here. Their `NGSILD-Tenant` names their own tenant, so the usual checks do not apply."""

    async def receive(request: Request) -> Response:
        try:
            await notifications.receive(
                decoded(request.body), linked_context(request.headers.get("link", ""))
            )
        except NgsiError as error:
            return plain_json(error.status, error.problem())
        return Response(200)

    api.router.add("POST", RECEIVING_PATH, receive)


def _applied(x: HttpExchange) -> dict[str, str]:
    """A subscription has the same shape in every version (4.3.6.8), so any version can be granted."""
    if (version := preference(x.request, "ngsi-ld")) is not None:
        with suppress(BadRequestData):  # RFC 7240: a preference that is not understood is ignored
            return {"Preference-Applied": f"ngsi-ld=1.{parse_minor_version(version, 'Prefer')}"}
    return {}
