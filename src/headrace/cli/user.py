"""`headrace user`. It edits the store while the server is stopped, and asks the server while it runs."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal

from cyclopts import App, Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import ApiClient, ServerOptions, part
from headrace.cli.manage.output import note, print_json, print_table
from headrace.wires.addresses import OFF, local_address, parse_address

if TYPE_CHECKING:
    from headrace.access.edits import UserEdit
    from headrace.cli.stored_users import StoredUsers

app = App(name="user", help="Add, change, list and remove users. The server may be running.")


@Parameter(name="*", group="Server")
@dataclass(frozen=True, kw_only=True)
class Where(ServerOptions):
    config: Annotated[Path | None, Parameter(name=["--config", "-c"], help="The server's config file.")] = (
        None
    )
    data: Annotated[Path | None, Parameter(help="The server's data folder.")] = None


_HERE: Final = Where()

Roles = Annotated[
    list[str] | None, Parameter(negative="", help="admin, reader, client or one of the config's. Repeatable.")
]
AsksPassword = Annotated[
    bool, Parameter(negative="", help="Ask for a password, or read it from standard input.")
]


@app.default
@app.command(name="list")
def list_users(*, where: Where = _HERE) -> None:
    """List the users."""
    with _users(where) as users:
        rows = users.all()
    if where.json:
        print_json(rows)
        return
    columns = ("name", "roles", "password", "apiKeys", "certificate", "source", "keyIds")
    cells = [[", ".join(row[c]) if c in ("roles", "keyIds") else row[c] for c in columns] for row in rows]
    print_table(("name", "roles", "password", "API keys", "certificate", "source", "key ids"), cells, "users")


@app.command
def add(
    name: str,
    /,
    *,
    role: Roles = None,
    password: AsksPassword = False,
    password_hash: Annotated[str | None, Parameter(help="A hash, as `headrace convert` prints it.")] = None,
    certificate: Annotated[
        bool, Parameter(negative="", help="Log in by a certificate of this name.")
    ] = False,
    where: Where = _HERE,
) -> None:
    """Add a user with a --role. With no other way to log in, it prints a new API key."""
    from headrace.access.edits import UserEdit

    if not role:
        fail("name the user's role with --role: admin, reader, client or one of the config's", EXIT_BAD_INPUT)
    edit = UserEdit(
        roles=role,
        password=_read_password() if password else None,
        imported_hash=password_hash,
        api_key=None if password or password_hash is not None or certificate else "add",
        certificate=certificate,
    )
    _apply(where, name, edit, is_new=True)


@app.command(name="set")
def change(
    name: str,
    /,
    *,
    role: Roles = None,
    password: Annotated[bool | None, Parameter(help="Ask for a new password, or remove it.")] = None,
    api_key: Annotated[
        Literal["add", "replace", "remove"] | None, Parameter(help="A new key is printed once.")
    ] = None,
    revoke_key: Annotated[str | None, Parameter(help="Remove the one key with this id.")] = None,
    certificate: Annotated[bool | None, Parameter(help="Log in by a certificate of this name.")] = None,
    where: Where = _HERE,
) -> None:
    """Change a user. Connections whose secret or permissions are gone are closed."""
    from headrace.access.edits import UserEdit

    secret = None if password is None else _read_password() if password else ""
    edit = UserEdit(
        roles=role, password=secret, api_key=api_key, revoke_key=revoke_key, certificate=certificate
    )
    if edit == UserEdit():
        fail(
            "say what to change: --role, --password, --api-key, --revoke-key or --certificate", EXIT_BAD_INPUT
        )
    _apply(where, name, edit, is_new=False)


@app.command
def remove(name: str, /, *, where: Where = _HERE) -> None:
    """Remove a user, and close their connections."""
    with _users(where) as users:
        users.remove(name)
        note(f"Removed {name} from {users.place}.")
        if not isinstance(users, _ServedUsers) and not users.all():
            note("No users are left, so on loopback the server will accept any login.")


@app.command(name="hash")
def print_hash() -> None:
    """Ask for a password, and print its hash for `passwordHash` in a config file."""
    from headrace.access.hashing import hash_password

    print(hash_password(_read_password().encode()))


class _ServedUsers:
    def __init__(self, server: ServerOptions) -> None:
        self._client = ApiClient(server)
        self.place = self._client.url

    def all(self) -> list[dict[str, Any]]:
        return self._client.items("/users")[0]

    def edit(self, name: str, edit: "UserEdit", is_new: bool) -> Any:
        import msgspec

        body = msgspec.to_builtins(edit)
        if is_new:
            return self._client.post("/users", body | {"name": name})
        return self._client.call("PATCH", f"/users/{part(name)}", body)

    def remove(self, name: str) -> None:
        self._client.call("DELETE", f"/users/{part(name)}")


@contextmanager
def _users(where: Where) -> Iterator["StoredUsers | _ServedUsers"]:
    if where.url is not None and where.data is None:
        yield _ServedUsers(where)
        return
    from headrace.access.users import UserError
    from headrace.cli.stored_users import StoredUsers, is_in_use
    from headrace.config.loading import find_file, load, settings_from_environment
    from headrace.core.settings import ConfigError
    from headrace.storage.errors import StoreError

    try:
        overrides = settings_from_environment() | ({"data": str(where.data)} if where.data else {})
        config = load(find_file(where.config), overrides).config
        is_elsewhere = bool(config.postgres or config.nats) or (
            where.data is None and bool(where.user or where.token)
        )
        if not is_elsewhere and not is_in_use(Path(config.data)):
            yield StoredUsers(config)
            return
        if where.url is None:
            if config.http.listen == OFF:
                fail("the server has no HTTP listener to ask; stop it, and try again")
            address = local_address(*parse_address(config.http.listen))
            where = replace(where, url=f"{'https' if config.http.tls else 'http'}://{address}")
        yield _ServedUsers(where)
    except (ConfigError, UserError) as error:
        fail(str(error), EXIT_BAD_INPUT)
    except StoreError as error:
        fail(str(error))


def _apply(where: Where, name: str, edit: "UserEdit", is_new: bool) -> None:
    with _users(where) as users:
        user = users.edit(name, edit, is_new)
    if where.json:
        print_json(user)
        return
    note(f"{'Added' if is_new else 'Changed'} {name} ({', '.join(user['roles'])}) in {users.place}.")
    if user["apiKey"]:
        note("This API key is shown only now. It works as a password, and as a bearer token.")
        print(user["apiKey"])


def _read_password() -> str:
    if sys.stdin.isatty():
        password = getpass.getpass("New password: ")
        if password != getpass.getpass("Again: "):
            fail("the two passwords differ", EXIT_BAD_INPUT)
    else:
        password = sys.stdin.buffer.readline().decode(errors="surrogateescape").rstrip("\r\n")
    if not password or not password.isprintable():
        fail("a password is one line of printable UTF-8 text", EXIT_BAD_INPUT)
    return password
