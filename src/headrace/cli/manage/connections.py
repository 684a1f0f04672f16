"""`headrace connections`, `sessions`, `bridges` and `sinks`."""

from typing import Annotated

from cyclopts import App, Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import note, print_json, print_table, printable
from headrace.cli.manage.queues import Limit, Yes

connections = App(name="connections", help="List the open connections, or close one.")
sessions = App(name="sessions", help="List the MQTT sessions, or end one.")

Search = Annotated[str | None, Parameter(help="Text in the client id or the user's name.")]
Sort = Annotated[
    str | None,
    Parameter(allow_leading_hyphen=True, help="A column of the JSON. With - before it, the largest first."),
]


@connections.default
@connections.command(name="list")
def list_connections(
    *, search: Search = None, sort: Sort = None, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER
) -> None:
    """List the open connections."""
    columns = ("id", "protocol", "user", "client", "bytesSent", "congested")
    print_list(server, "connections", columns, limit, search, sort)


@connections.command
def close(connection: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Close the connection with this id."""
    ApiClient(server).call("DELETE", f"/connections/{part(connection)}")
    note(f"Closed {printable(connection)}.")


@sessions.default
@sessions.command(name="list")
def list_sessions(
    *, search: Search = None, sort: Sort = None, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER
) -> None:
    """List the MQTT sessions, with or without a connection."""
    columns = ("client", "user", "connected", "expirySeconds", "queued", "inFlight")
    print_list(server, "sessions", columns, limit, search, sort)


@sessions.command
def end(client: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """End a session, with its connection, its subscriptions and what waits for it."""
    if not yes:
        confirm(f"End the session {printable(client)}, and drop what waits for it?")
    ApiClient(server).call("DELETE", f"/sessions/{part(client)}")
    note(f"Ended {printable(client)}.")


def bridges(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the bridges, each with its backlog and its last error."""
    columns = ("name", "remote", "connected", "stalled", "received", "sent", "queued", "deadLetters")
    print_list(server, "bridges", (*columns, "lastError"))


def sinks(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the sinks, each with its backlog and its last error."""
    columns = ("name", "type", "stalled", "delivered", "backlog", "missed", "deadLetters", "lastError")
    print_list(server, "sinks", columns)


def print_list(
    server: ServerOptions,
    noun: str,
    columns: tuple[str, ...],
    limit: int | None = None,
    search: str | None = None,
    sort: str | None = None,
) -> None:
    rows, total = ApiClient(server).items(f"/{noun}", limit, search=search, sort=sort)
    if server.json:
        print_json(rows)
    else:
        print_table(columns, [[row[each] for each in columns] for row in rows], noun, total)
