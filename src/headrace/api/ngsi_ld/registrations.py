"""Context source registrations (6.8, 6.9) and this broker's identity (6.33) over HTTP."""

from typing import Final

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import PAGING_PARAMS, HttpExchange
from headrace.api.ngsi_ld.queries import FILTER_PARAMS
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.members import Members
from headrace.twins.model.projection import parse_dataset_ids
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.q import attributes_of
from headrace.twins.query.time_range import parse_time_range
from headrace.twins.registry.demand import Demand
from headrace.twins.registry.registry import describe
from headrace.wires.http.messages import Response

_COLLECTION: Final = "/csourceRegistrations"
_OPTIONS: Final = ("sysAttrs",)
_TIME_PARAMS: Final = frozenset({"timerel", "timeAt", "endTimeAt", "timeproperty"})


def add_routes(api: NgsiApi) -> None:
    params = (
        FILTER_PARAMS | _TIME_PARAMS | PAGING_PARAMS | {"datasetId", "options", "lang", "geometryProperty"}
    )
    api.route("POST", _COLLECTION, create, creates=True, body=dict)
    api.route("GET", _COLLECTION, discover, params)
    api.route("GET", _COLLECTION + "/{id}", retrieve, {"options"})
    api.route("PATCH", _COLLECTION + "/{id}", update, body=dict)
    api.route("DELETE", _COLLECTION + "/{id}", delete)
    api.route("GET", "/info/sourceIdentity", identify, any_tenant=True)  # asked before any data exists


async def create(x: HttpExchange) -> Response:
    return x.created(_COLLECTION, await x.twins.registry.create(x.call, x.body))


async def discover(x: HttpExchange) -> Response:
    (limit, offset, _), sys_attrs = x.paging(), bool(x.options(_OPTIONS))
    found = await x.twins.registry.discover(x.call, _demand(x))
    page = [describe(registration, x.context, sys_attrs) for registration in found[offset : offset + limit]]
    return x.reply_page(page, len(found) > offset + limit, len(found))


async def retrieve(x: HttpExchange) -> Response:
    return x.reply(describe(x.twins.registry.get(x.call, x.uri()), x.context, bool(x.options(_OPTIONS))))


async def update(x: HttpExchange) -> Response:
    await x.twins.registry.update(x.call, x.uri(), x.body)
    return x.no_content()


async def delete(x: HttpExchange) -> Response:
    x.twins.registry.delete(x.call, x.uri())
    return x.no_content()


async def identify(x: HttpExchange) -> Response:
    return x.reply(x.twins.registry.identity.describe(x.call.tenant))


def _demand(x: HttpExchange) -> Demand:
    """5.10.2.4"""
    query = read_parameters(x.params, x.context)
    if query.is_too_wide and not x.call.local:
        raise BadRequestData("the query is too wide: give type (which may be *), attrs, q or a geoquery")
    time_range = None if _TIME_PARAMS.isdisjoint(x.params) else parse_time_range(Members(x.params))
    attrs = query.attrs.union(() if query.q is None else attributes_of(query.q))
    return Demand(
        query.selectors, attrs, query, parse_dataset_ids(x.names("datasetId")), time_range, stated_only=True
    )
