"""`headrace topics`."""

import time
from typing import Annotated

from cyclopts import Parameter, validators

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.output import note, payload_text, print_json, print_table


def topics(
    parent: Annotated[str | None, Parameter(help="The topic whose children are listed.")] = None,
    /,
    *,
    listen: Annotated[
        float, Parameter(help="Seconds to watch first.", validator=validators.Number(gte=0, lte=600))
    ] = 0,
    limit: Annotated[int, Parameter(help="The most to list.")] = 100,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List one level of the topic tree, with last values. The server watches from the first call on."""
    client = ApiClient(server)
    since = client.get("/topics", limit=1)["since"]
    time.sleep(listen)
    found, total = client.items("/topics", limit, parent=parent)
    if server.json:
        return print_json(found)
    counts = ("topic", "topics", "messages", "retained")
    rows = [
        [*(each[name] for name in counts), each["last"] and payload_text(each["last"]["payload"])[:200]]
        for each in found
    ]
    print_table((*counts, "last"), rows, "topics", total)
    return note(f"These are the retained topics, and those seen since {since}.")
