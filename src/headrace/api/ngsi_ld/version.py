"""Where Orion-LD's clients and health checks ask whether a broker is there."""

from headrace.api.ngsi_ld.common import NgsiApi
from headrace.api.ngsi_ld.exchange import plain_json
from headrace.wires.http.messages import Request, Response
from headrace.wires.product import PRODUCT, product_version


def add_routes(api: NgsiApi) -> None:
    async def version(_: Request) -> Response:
        return plain_json(200, {"name": PRODUCT, "version": product_version()})

    if not api.twins.config.strict:
        for path in ("/version", "/ngsi-ld/ex/v1/version"):
            api.router.add("GET", path, version)
