"""`headrace retained`."""

from typing import Annotated

from cyclopts import App, Parameter, validators

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.output import note, payload_text, print_json, print_table, printable

app = App(name="retained", help="List retained messages, or clear one.")


@app.default
@app.command(name="list")
def list_retained(
    topic: Annotated[str, Parameter(help="An MQTT filter.")] = "#",
    /,
    *,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100))] = 100,
    offset: Annotated[int, Parameter(help="How many to skip.")] = 0,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List the retained messages."""
    found = ApiClient(server).get("/retained", topic=topic, limit=limit, offset=offset)
    if server.json:
        return print_json(found["items"])
    cells = [[each["topic"], each["time"], payload_text(each["payload"])[:200]] for each in found["items"]]
    return print_table(("topic", "time", "payload"), cells, "retained messages", found["total"])


@app.command
def clear(topic: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Clear a topic's retained message. Nothing is sent to its subscribers."""
    ApiClient(server).call("DELETE", "/retained", params={"topic": topic})
    note(f"Cleared {printable(topic)}.")
