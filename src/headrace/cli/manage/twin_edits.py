"""`headrace twins create`, `set` and `delete`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import note, print_json, printable
from headrace.cli.manage.queues import Yes


def create(
    entity: str | None = None,
    /,
    *values: str,
    type: str | None = None,
    file: Path | None = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Create a twin, and print its id.

    Parameters
    ----------
    entity
        Its id, such as urn:ngsi-ld:Pump:p1.
    values
        Its attributes, each as NAME=VALUE. A value that is no JSON is text.
    type
        Its type.
    file
        A whole NGSI-LD entity as JSON, to which the rest adds.
    """
    document = {} if file is None else document_in(file)
    document |= {member: text for member, text in (("id", entity), ("type", type)) if text}
    for pair in values:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            fail(f"{printable(pair)} is not NAME=VALUE", EXIT_BAD_INPUT)
        document[name] = {"type": "GeoProperty" if name == "location" else "Property", "value": _parsed(text)}
    created = ApiClient(server).post("/twins/entities", document)
    return print_json(created) if server.json else print(printable(created["id"]))


def set_attribute(
    entity: str,
    attribute: str,
    value: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    unit: str | None = None,
    dataset: str | None = None,
    relationship: Annotated[bool, Parameter(negative="")] = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Give a twin's attribute a value, or add the attribute.

    Parameters
    ----------
    entity
        The twin's id.
    attribute
        An attribute, or a signal's id.
    value
        JSON, or else text.
    unit
        Its unitCode. By default that stays as it is.
    dataset
        The datasetId of the instance.
    relationship
        A new attribute is a relationship, and the value is the other twin's id.
    """
    kind = "Relationship" if relationship else None
    body = {"value": _parsed(value), "unitCode": unit, "datasetId": dataset, "type": kind}
    ApiClient(server).call("PUT", f"/twins/entities/{part(entity)}/attributes/{part(attribute)}", body)
    note("Set.")


def delete(
    entity: str,
    attribute: str | None = None,
    /,
    *,
    dataset: str | None = None,
    yes: Yes = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Delete a twin, or one of its attributes. The history stays.

    Parameters
    ----------
    entity
        The twin's id.
    attribute
        Delete only this attribute.
    dataset
        The datasetId of the attribute's instance.
    """
    if attribute == "" or (dataset and not attribute):
        fail("name the attribute, or give only the id to delete the whole twin", EXIT_BAD_INPUT)
    if not yes:
        confirm(printable(f"Delete {attribute} of {entity}?" if attribute else f"Delete {entity}?"))
    path = f"/twins/entities/{part(entity)}" + (f"/attributes/{part(attribute)}" if attribute else "")
    ApiClient(server).call("DELETE", path, params={"datasetId": dataset})
    note("Deleted.")


def document_in(file: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, Any])
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        fail(f"{file} cannot be read as a JSON object: {error}", EXIT_BAD_INPUT)


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return text
