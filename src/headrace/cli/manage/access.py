"""`headrace audit`, `headrace roles`, `headrace namespaces` and `headrace producers`."""

from typing import Annotated

from cyclopts import App, Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import note, print_json, print_table, printable
from headrace.cli.manage.queues import Limit, Yes

namespaces = App(name="namespaces", help="List, add and delete namespaces (vhosts and tenants).")
producers = App(name="producers", help="List and reset the marks of idempotent producers.")


def audit(
    *,
    action: str | None = None,
    by: str | None = None,
    search: str | None = None,
    limit: Limit = 100,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Show who did what, from where. The newest come first.

    Parameters
    ----------
    action
        Such as queue.delete, or queue for all of its kind.
    by
        The user who did it.
    search
        Text in the target, namespace, address or detail.
    """
    events, total = ApiClient(server).items("/audit", limit, action=action, user=by, search=search)
    if server.json:
        return print_json(events)
    columns = ("time", "action", "target", "namespace", "user", "wire", "peer", "count", "detail")
    return print_table(columns, [[event[each] for each in columns] for event in events], "events", total)


def roles(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the roles, with what each allows and denies."""
    rows, _ = ApiClient(server).items("/roles")
    if server.json:
        return print_json(rows)
    cells = [
        [role["name"], role["users"], "; ".join(_clause(*pair) for pair in permission.items())]
        for role in rows
        for permission in role["permissions"] or [{}]
    ]
    return print_table(("role", "users", "permission"), cells, "roles")


def _clause(key: str, value: list[str] | bool) -> str:
    return f"{key}: {', '.join(value) if isinstance(value, list) else str(value).lower()}"


@namespaces.default
@namespaces.command(name="list")
def list_namespaces(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the namespaces that you may enter."""
    rows, _ = ApiClient(server).items("/namespaces")
    if server.json:
        return print_json(rows)
    return print_table(("name", "default"), [[row["name"], row["default"]] for row in rows], "namespaces")


@namespaces.command
def add(name: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Make a namespace."""
    ApiClient(server).call("PUT", f"/namespaces/{part(name)}")
    note(f"Added {printable(name)}.")


@namespaces.command
def delete(name: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Delete a namespace, with its queues, sessions, twins and history."""
    if not yes:
        confirm(f"Delete {printable(name)}, with all its queues, sessions, twins and history?")
    ApiClient(server).call("DELETE", f"/namespaces/{part(name)}")
    note(f"Deleted {printable(name)}.")


@producers.default
@producers.command(name="list")
def list_producers(
    *,
    search: Annotated[str | None, Parameter(help="Text in the id or the user's name.")] = None,
    stuck: Annotated[
        bool, Parameter(negative="", help="Only those that send nothing but duplicates.")
    ] = False,
    limit: Limit = 100,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List each user's producer ids, with the highest sequence that was taken."""
    rows, total = ApiClient(server).items("/producers", limit, search=search, stuck=str(stuck).lower())
    if server.json:
        return print_json(rows)
    columns = ("id", "user", "sequence", "lastAccepted", "duplicates", "stuck")
    return print_table(columns, [[row[each] for each in columns] for row in rows], "producers", total)


@producers.command
def reset(
    producer: str,
    /,
    *,
    of: Annotated[str | None, Parameter(help="Only this user's mark. By default all of that id.")] = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Reset a mark, so that the producer's next message is taken whatever its sequence."""
    ApiClient(server).call("DELETE", f"/producers/{part(producer)}", params={"user": of})
    note(f"Reset {printable(producer)}.")
