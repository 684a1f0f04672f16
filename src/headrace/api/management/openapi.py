"""The OpenAPI document, generated from the declarations that serve the requests."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from headrace.api.management.framework import JSON, ManagementApi, ManagementCall, Operation, View
from headrace.wires.product import PRODUCT, product_version

_REFERENCE = "#/components/schemas/{name}"
_NAMESPACE = {
    "name": "namespace",
    "in": "query",
    "description": "By default the HTTP listener's.",
    "schema": {"type": "string"},
}


class Problem(View):
    status: int
    detail: str


def add_openapi(api: ManagementApi, elsewhere: Callable[[], Awaitable[dict[str, Any]]] | None = None) -> None:
    """`elsewhere` gives the document of the resources that another process serves."""

    @api.route("GET", "/openapi.json", needs=None, per_namespace=False)
    async def describe_api(call: ManagementCall) -> dict[str, Any]:
        """This description of the API."""
        whole = document(api.operations)
        if elsewhere is not None:
            rest = await elsewhere()
            whole["paths"] |= rest["paths"]
            whole["components"]["schemas"] |= rest["components"]["schemas"]
        return whole


def document(operations: list[Operation]) -> dict[str, Any]:
    types: list[Any] = [Problem]
    for operation in operations:
        types += [operation.hints[name] for name in ("query", "body") if name in operation.hints]
        types += _answers(operation).values()
    schemas, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schema_of = dict(zip(types, schemas, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        described = _described(operation, schema_of, components)
        paths.setdefault(operation.path.replace("...}", "}"), {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": f"{PRODUCT} management API", "version": product_version()},
        "paths": paths,
        "security": [{}, {"basic": []}, {"bearer": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {name: {"type": "http", "scheme": name} for name in ("basic", "bearer")},
        },
    }


def _described(operation: Operation, schema_of: dict[Any, Any], components: dict[str, Any]) -> dict[str, Any]:
    hints, answers = operation.hints, _answers(operation)
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)", operation.path)
    ]
    if "query" in hints:
        query = components[schema_of[hints["query"]]["$ref"].rpartition("/")[2]]
        for name, schema in query["properties"].items():
            required = name in query.get("required", ())
            about = schema.get("description", "")
            parameters.append(
                {"name": name, "in": "query", "required": required, "description": about, "schema": schema}
            )
    summary, _, details = operation.description.partition("\n\n")
    content = {media: {"schema": schema_of[kind]} for media, kind in answers.items()}
    problem = {"application/problem+json": {"schema": schema_of[Problem]}}
    described = {
        "operationId": operation.handler.__name__,
        "tags": [operation.area],
        "summary": summary,
        "description": details,
        "parameters": [*parameters, _NAMESPACE] if operation.per_namespace else parameters,
        "responses": {
            str(operation.status if answers else 204): {"description": "Done.", "content": content},
            "default": {"description": "A refusal, with its cause.", "content": problem},
        },
    }
    if "body" in hints:
        body = {JSON: {"schema": schema_of[hints["body"]]}}
        described["requestBody"] = {"required": operation.needs_body, "content": body}
    return described


def _answers(operation: Operation) -> dict[str, Any]:
    answer = operation.hints["return"]
    return operation.media or ({} if answer is type(None) else {JSON: answer})
