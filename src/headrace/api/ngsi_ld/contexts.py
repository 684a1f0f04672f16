"""Stored @contexts over HTTP (6.29, 6.30)."""

from typing import Final

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import HttpExchange, plain_json
from headrace.api.ngsi_ld.media import body_type, decoded
from headrace.twins.model.errors import (
    BadRequestData,
    InvalidRequest,
    OperationNotSupported,
    ResourceNotFound,
    quoted,
)
from headrace.twins.model.jsonld.core_terms import core_document, is_core_url
from headrace.twins.model.jsonld.definitions import check_definitions
from headrace.twins.model.jsonld.library import CACHED, KINDS
from headrace.wires.http.messages import Response

_COLLECTION: Final = "/jsonldContexts"


def add_routes(api: NgsiApi) -> None:
    api.route("POST", _COLLECTION, add, creates=True)
    api.route("GET", _COLLECTION, list_all, {"details", "kind"}, any_tenant=True)  # downloads are shared
    api.route("GET", _COLLECTION + "/{id}", serve, {"details"}, public=True)
    api.route("DELETE", _COLLECTION + "/{id}", delete, {"reload"})


async def add(x: HttpExchange) -> Response:
    body_type(x.request)
    document = decoded(x.request.body)
    if not isinstance(document, dict) or "@context" not in document:
        raise InvalidRequest("the body must be a JSON object with an @context member")
    x.call.require("configure", ["*"])
    check_definitions(document["@context"], x.twins.config.strict)
    return x.created(_COLLECTION, x.twins.contexts.library.host(x.call.tenant, document["@context"]).local_id)


async def list_all(x: HttpExchange) -> Response:
    library, kind = x.twins.contexts.library, x.params.get("kind")
    if kind not in (None, *KINDS):
        raise BadRequestData(f"kind: {quoted(kind)} is none of {', '.join(KINDS)}")
    show = library.describe if x.flag("details") else library.url_of
    return plain_json(
        200, [show(entry) for entry in library.visible(x.call.tenant) if kind in (None, entry.kind)]
    )


async def serve(x: HttpExchange) -> Response:
    library, reference, details = x.twins.contexts.library, x.path["id"], x.flag("details")
    if is_core_url(reference):
        return plain_json(
            200, library.describe(library.built_in(reference)) if details else core_document(reference)
        )
    entry = library.find(x.call.tenant, reference, to_read=not details)
    if entry is None:
        raise ResourceNotFound(f"there is no stored @context {quoted(reference)}")
    if entry.kind == CACHED and not details:  # 5.13.4.4
        raise OperationNotSupported("a cached @context is not served; fetch it from its own URL")
    return plain_json(200, library.describe(entry) if details else {"@context": entry.value})


async def delete(x: HttpExchange) -> Response:
    contexts, reference, reload = x.twins.contexts, x.path["id"], x.flag("reload")
    x.call.require("configure", ["*"])
    if is_core_url(reference):
        if not reload:
            raise BadRequestData("the core @context is built in, and cannot be deleted")
        return x.no_content()
    entry = contexts.library.find(x.call.tenant, reference)
    if reload:
        if entry is None or entry.kind != CACHED:
            raise BadRequestData(
                f"reload: {quoted(reference)} is no cached @context, so it cannot be reloaded"
            )
        await contexts.reload(entry)
    elif entry is None:
        raise ResourceNotFound(f"there is no stored @context {quoted(reference)}")
    else:
        contexts.library.remove(entry)
    return x.no_content()
