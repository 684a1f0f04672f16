"""`headrace queues`."""

import base64
import json
from typing import Annotated, Any

from cyclopts import App, Parameter, validators

from headrace.cli.exits import EXIT_FAILED, fail, refuse
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import (
    console,
    note,
    payload_text,
    print_json,
    print_members,
    print_table,
    printable,
    text_of,
)

app = App(name="queues", help="List queues and streams; peek, purge, and send dead letters back.")

Limit = Annotated[int, Parameter(validator=validators.Number(gte=1), help="The most to show.")]
Arguments = Annotated[
    list[str] | None,
    Parameter(negative="", help="NAME=VALUE, where the value is JSON or else text. Repeatable."),
]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], negative="", help="Do not ask first.")]


@app.default
@app.command(name="list")
def list_queues(
    *,
    search: str | None = None,
    sort: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    system: Annotated[bool, Parameter(negative="")] = False,
    limit: Limit = 100,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List the queues and streams.

    Parameters
    ----------
    search
        Text that the name must hold.
    sort
        A column of the JSON, such as depth, or -depth for the deepest first.
    system
        Also the server's own: of routes, sessions and twins.
    """
    queues, total = ApiClient(server).items(
        "/queues", limit, search=search, sort=sort, system=str(system).lower()
    )
    if server.json:
        return print_json(queues)
    columns: tuple[str, ...] = (
        "name",
        "kind",
        "depth",
        "unacked",
        "bytes",
        "consumers",
        "published",
        "delivered",
        "dropped",
    )
    columns += ("deadLettered",)
    return print_table(columns, [[queue[each] for each in columns] for queue in queues], "queues", total)


@app.command
def show(name: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show one queue or stream, with its arguments and bindings."""
    queue = ApiClient(server).get(f"/queues/{part(name)}")
    if server.json:
        print_json(queue)
    else:
        print_members((member, value) for member, value in queue.items() if value is not None)


@app.command
def peek(
    name: str,
    /,
    *,
    limit: Limit = 10,
    offset: Annotated[int | None, Parameter(help="Where to start in a stream.")] = None,
    as_hex: Annotated[bool, Parameter(name="--hex", negative="", help="Print payloads in hex.")] = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Print the first messages of a queue, or the last of a stream. Nothing is taken."""
    messages = ApiClient(server).get(f"/queues/{part(name)}/messages", limit=limit, offset=offset)["items"]
    if server.json:
        return print_json(messages)
    for message in messages:
        place = "" if message["offset"] is None else f" at offset {message['offset']}"
        print(f"{message['time']} {printable(message['topic'])}{place}")
        print(f"  exchange: {printable(message['exchange'])}")
        for header, value in message["headers"].items():
            print(f"  {printable(header)}: {text_of(value)}")
        print(f"  {_as_sent(message['payload'], as_hex)}")
    return None if messages else note("There are no messages.")


def _as_sent(payload: dict[str, Any], as_hex: bool) -> str:
    if not as_hex and payload["encoding"] != "json":
        return payload_text(payload)
    is_text = payload["encoding"] == "text"
    data = payload["value"].encode() if is_text else base64.b64decode(payload["raw"] or payload["value"])
    cut = f"… ({payload['bytes']:,} bytes)" if payload["truncated"] else ""
    return (data.hex(" ") if as_hex else printable(data.decode(errors="replace"))) + cut


@app.command
def purge(name: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Drop the messages that wait in a queue."""
    client = ApiClient(server)
    _confirm(client, name, "Drop the {depth:,} messages in {name}?", yes)
    answer = client.post(f"/queues/{part(name)}/purge")
    if server.json:
        print_json(answer)
    else:
        print(f"Purged: {answer['purged']:,}.")


@app.command
def delete(name: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Delete a queue or stream, with its messages."""
    client = ApiClient(server)
    _confirm(client, name, "Delete {name}, with its {depth:,} messages?", yes)
    client.call("DELETE", f"/queues/{part(name)}")


@app.command
def redrive(
    name: str,
    /,
    *,
    limit: Annotated[int | None, Parameter(help="The most to send. By default all.")] = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Send dead letters back to the route or queue where they died. Exits with 1 if one cannot go."""
    with console(stderr=True).status("Sending back"):
        answer = ApiClient(server).post(f"/queues/{part(name)}/redrive", limit=limit)
    if server.json:
        print_json(answer)
    else:
        print(f"Sent back: {answer['sent']:,}. Left: {answer['left']:,}.")
    if answer["reason"] is not None:
        fail(answer["reason"], EXIT_FAILED)


def _confirm(client: ApiClient, name: str, question: str, yes: bool) -> None:
    if not yes:
        confirm(question.format(name=printable(name), depth=client.get(f"/queues/{part(name)}")["depth"]))


@app.command
def add(
    name: str,
    /,
    *,
    argument: Arguments = None,
    auto_delete: Annotated[bool, Parameter(negative="")] = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Declare a durable queue, or with --argument x-queue-type=stream a stream."""
    body = {"arguments": parsed_arguments(argument), "autoDelete": auto_delete}
    ApiClient(server).call("PUT", f"/queues/{part(name)}", body)
    note(f"Declared {printable(name)}.")


def parsed_arguments(pairs: list[str] | None) -> dict[str, object]:
    arguments: dict[str, object] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            refuse(f"--argument: write NAME=VALUE, not {pair!r}")
        try:
            arguments[name] = json.loads(text)
        except ValueError:
            arguments[name] = text
    return arguments
