"""The resources through which routes and sources are saved, deleted and restored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from msgspec import Meta

from headrace.api.management.definitions import Definition, DefinitionConflict, Definitions, Draft
from headrace.api.management.framework import (
    Handler,
    Input,
    ManagementApi,
    ManagementCall,
    Time,
    View,
    time_text,
)
from headrace.api.management.paging import Page
from headrace.core.settings import ConfigError
from headrace.routes.permissions.rights import NotPermitted
from headrace.wires.http.errors import HttpError

Note = Annotated[str, Meta(max_length=500, description="Why, for the list of versions.")]
BaseVersion = Annotated[
    int | None, Meta(description="The current version, as the caller last saw it. None if there is none.")
]


class Saving(Draft):
    version: BaseVersion = None
    note: Note = ""


class Restoring(Input):
    to: Annotated[int, Meta(description="The version to go back to. It is saved again, as a new one.")]
    version: BaseVersion = None
    note: Note = ""


class Deleting(Input):
    version: Annotated[int | None, Meta(description="Refuse unless this is the current version.")] = None


class VersionRow(View):
    version: int
    time: Time
    user: str
    note: str
    deleted: bool


def add_versions(api: ManagementApi, definitions: Definitions) -> None:
    noun, stored = definitions.editor.noun, definitions.editor.stored

    def route(method: str, path: str, needs: Literal["read", "configure"]) -> Callable[[Handler], Handler]:
        """Each handler serves both routes and sources, and is described for the one at hand."""

        def declare(handler: Handler) -> Handler:
            handler.__name__ = handler.__name__.replace("item", noun)
            handler.__doc__ = (handler.__doc__ or "").replace("item", noun)
            return api.route(method, f"/{definitions.area}/{{name}}{path}", needs=needs)(handler)

        return declare

    @route("GET", "/definition", "read")
    async def get_item_definition(call: ManagementCall, name: str) -> Definition:
        """The settings of one item, with its owner and version."""
        return await definitions.definition(call, name)

    @route("PUT", "/definition", "configure")
    async def save_item(call: ManagementCall, name: str, body: Saving) -> Definition:
        """Add one item to the store, or change it.

        It answers 409 if the name is taken, and 412 if `version` is not the current one.
        """
        call.audit_action = f"{noun}.{'add' if body.version is None else 'change'}"
        with _refusals():
            return await definitions.save(call, name, await definitions.read(body), body.version, body.note)

    @route("DELETE", "/definition", "configure")
    async def delete_item(call: ManagementCall, name: str, query: Deleting) -> None:
        """Delete a stored item. Its versions stay, so it can be restored."""
        call.audit_action = f"{noun}.delete"
        with _refusals():
            definitions.delete(call, name, query.version)

    @route("GET", "/versions", "read")
    async def list_item_versions(call: ManagementCall, name: str) -> Page[VersionRow]:
        """The versions of a stored or deleted item, newest first."""
        rows = [
            VersionRow(each.number, time_text(each.time_ms), each.user, each.note, each.is_deletion)
            for each in reversed(stored.history(call.namespace, name))
        ]
        return Page(rows, len(rows))

    @route("GET", "/versions/{number}", "read")
    async def get_item_version(call: ManagementCall, name: str, number: str) -> Definition:
        """The settings of one version of one item."""
        return await definitions.shown(call, definitions.version(call, name, number))

    @route("POST", "/restore", "configure")
    async def restore_item(call: ManagementCall, name: str, body: Restoring) -> Definition:
        """Go back to an earlier version of one item, even of one that was deleted."""
        document = definitions.version(call, name, str(body.to)).document()
        with _refusals():
            note = body.note or f"Back to version {body.to}"
            return await definitions.save(call, name, document, body.version, note)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        status = (
            403 if isinstance(error, NotPermitted) else 409 if isinstance(error, DefinitionConflict) else 400
        )
        raise HttpError(status, str(error)) from None
