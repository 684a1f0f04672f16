"""`headrace exchanges`, `bindings` and `consumers`."""

from typing import Annotated

from cyclopts import App, Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.connections import print_list
from headrace.cli.manage.output import note, printable
from headrace.cli.manage.queues import Arguments, Limit, Yes, parsed_arguments

exchanges = App(name="exchanges", help="List, declare and delete exchanges.")
bindings = App(name="bindings", help="List, add and delete bindings.")

Search = Annotated[str | None, Parameter(help="Text in a name.")]
Flag = Annotated[bool, Parameter(negative="")]
ToExchange = Annotated[bool, Parameter(negative="", help="The destination is an exchange, not a queue.")]


@exchanges.default
@exchanges.command(name="list")
def list_exchanges(
    *, search: Search = None, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER
) -> None:
    """List the exchanges."""
    print_list(server, "exchanges", ("name", "type", "durable", "internal", "alternate"), limit, search)


@exchanges.command(name="add")
def add_exchange(
    name: str,
    /,
    *,
    kind: Annotated[str, Parameter(name="--type", help="direct, topic, fanout or headers.")] = "direct",
    internal: Flag = False,
    auto_delete: Flag = False,
    argument: Arguments = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Declare a durable exchange."""
    body = {"type": kind, "internal": internal, "autoDelete": auto_delete}
    ApiClient(server).call(
        "PUT", f"/exchanges/{part(name)}", body | {"arguments": parsed_arguments(argument)}
    )
    note(f"Declared {printable(name)}.")


@exchanges.command(name="delete")
def delete_exchange(name: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Delete an exchange, with its bindings."""
    if not yes:
        confirm(f"Delete the exchange {printable(name)}, with its bindings?")
    ApiClient(server).call("DELETE", f"/exchanges/{part(name)}")
    note(f"Deleted {printable(name)}.")


@bindings.default
@bindings.command(name="list")
def list_bindings(
    *, search: Search = None, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER
) -> None:
    """List the bindings."""
    print_list(server, "bindings", ("exchange", "destination", "kind", "key", "suspended"), limit, search)


@bindings.command(name="add")
def add_binding(
    exchange: str,
    destination: str,
    key: str = "",
    /,
    *,
    to_exchange: ToExchange = False,
    argument: Arguments = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Bind a queue to an exchange."""
    ApiClient(server).call("POST", "/bindings", _binding(exchange, destination, key, to_exchange, argument))
    note(f"Bound {printable(destination)}.")


@bindings.command(name="delete")
def delete_binding(
    exchange: str,
    destination: str,
    key: str = "",
    /,
    *,
    to_exchange: ToExchange = False,
    argument: Arguments = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Remove a binding."""
    body = _binding(exchange, destination, key, to_exchange, argument)
    ApiClient(server).call("POST", "/bindings/delete", body)
    note(f"Unbound {printable(destination)}.")


def consumers(*, search: Search = None, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the clients that read queues, streams and groups."""
    print_list(
        server,
        "consumers",
        ("queue", "wire", "peer", "prefetch", "unacked", "client", "user", "tag"),
        limit,
        search,
    )


def _binding(
    exchange: str, destination: str, key: str, to_exchange: bool, arguments: list[str] | None
) -> dict[str, object]:
    end = "toExchange" if to_exchange else "queue"
    return {"exchange": exchange, end: destination, "key": key, "arguments": parsed_arguments(arguments)}
