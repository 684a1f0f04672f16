"""The users. Only an admin changes them, since whoever can could make themselves one."""

import asyncio
from collections import Counter
from typing import Any, Literal

import msgspec

from headrace.access.config import BUILT_IN_ROLES, Role
from headrace.access.edits import UserEdit, edited
from headrace.access.service import Access, Ticket
from headrace.access.users import UserError
from headrace.api.management.framework import ManagementApi, ManagementCall, View, shown
from headrace.api.management.paging import Listing, Page, page
from headrace.wires.http.errors import HttpError


class UserRow(View):
    name: str
    roles: list[str]
    password: bool
    api_keys: int
    key_ids: list[str]
    certificate: bool
    source: Literal["config", "store"]


class EditedUser(UserRow):
    api_key: str | None = None


class NewUser(UserEdit, kw_only=True):
    name: str


class RoleRow(View):
    """`permissions` are as in the config file, without what is empty. `users` counts those who have it."""

    name: str
    built_in: bool
    users: int
    client_ids: list[str]
    permissions: list[dict[str, Any]]


class Identity(View):
    """`open` says that the server has no users, and so lets anyone do anything."""

    name: str
    roles: list[str]
    open: bool


def add_users(api: ManagementApi, access: Access) -> None:
    @api.route("GET", "/whoami", needs=None, per_namespace=False)
    async def who_am_i(call: ManagementCall) -> Identity:
        """Who the caller is."""
        roles = access.roles_of(Ticket(*call.principal.ticket()))
        return Identity(call.principal.name, list(roles), access.is_open)

    @api.route("GET", "/users", per_namespace=False)
    async def list_users(call: ManagementCall, query: Listing) -> Page[UserRow]:
        """The users of the config file and of the store, without their secrets."""
        users = access.users
        return page(
            (msgspec.convert(users.describe(each), UserRow) for each in users.by_name.values()), query, "name"
        )

    @api.route("GET", "/roles", per_namespace=False)
    async def list_roles(call: ManagementCall, query: Listing) -> Page[RoleRow]:
        """The built-in roles, and those of the config file."""
        holders = Counter(role for user in access.users.by_name.values() for role in user.roles)
        roles = (*BUILT_IN_ROLES, *access.config.roles)
        return page((_role_row(each, holders[each.name]) for each in roles), query, "name")

    @api.route("POST", "/users", needs="configure", per_namespace=False, status=201)
    async def add_user(call: ManagementCall, body: NewUser) -> EditedUser:
        """Add a user. The first one ends open access at once."""
        return await apply(call, body.name, body, is_new=True)

    @api.route("PATCH", "/users/{name}", needs="configure", per_namespace=False)
    async def change_user(call: ManagementCall, name: str, body: UserEdit) -> EditedUser:
        """Change a user. Connections whose secret or permissions are gone are closed."""
        return await apply(call, name, body, is_new=False)

    @api.route("DELETE", "/users/{name}", needs="configure", per_namespace=False)
    async def remove_user(call: ManagementCall, name: str) -> None:
        """Remove a user, and close their connections."""
        check(call, name, is_new=False)
        try:
            access.delete_user(name)
        except UserError as error:
            raise HttpError(409, str(error)) from None

    async def apply(call: ManagementCall, name: str, edit: UserEdit, is_new: bool) -> EditedUser:
        check(call, name, is_new)
        call.audit_target, call.audit_detail = name, edit.summary()
        try:
            password_hash = await asyncio.to_thread(edit.password_hash)
            check(call, name, is_new)  # another request may have come between
            user, key = edited(name, access.users.by_name.get(name), edit, password_hash, access.config)
            access.put_user(user)
        except UserError as error:
            raise HttpError(409 if name in access.users.configured else 400, str(error)) from None
        return msgspec.convert(access.users.describe(user) | {"apiKey": key}, EditedUser)

    def check(call: ManagementCall, name: str, is_new: bool) -> None:
        if not call.principal.unrestricted:
            raise HttpError(403, "changing users needs the role admin, with no denials")
        if is_new and name in access.users.by_name:
            raise HttpError(409, f"there already is a user {shown(name)}")
        if not is_new and name not in access.users.by_name:
            raise HttpError(404, f"there is no user {shown(name)}")


def _role_row(role: Role, users: int) -> RoleRow:
    permissions = [
        {key: value for key, value in each.items() if value not in ((), [], True)}
        for each in msgspec.to_builtins(role.permissions)
    ]
    return RoleRow(role.name, role in BUILT_IN_ROLES, users, list(role.client_ids), permissions)
