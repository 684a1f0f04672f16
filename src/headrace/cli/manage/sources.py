"""`headrace sources`."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import App, Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.definitions import DraftFile, add_commands, draft_text, require_no_fault
from headrace.cli.manage.output import print_json, print_table

app = App(name="sources", help="List, add and change OPC UA and Modbus sources, or write a set-point.")
add_commands(app, "source")


@app.default
@app.command(name="list")
def list_sources(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the sources, and the signals that cannot be read."""
    sources, _ = ApiClient(server).items("/sources")
    if server.json:
        return print_json(sources)
    print_table(*sources_table(sources), "sources")
    if faults := [(source["name"], *fault) for source in sources for fault in source["faults"].items()]:
        print()
        print_table(
            ("source", "signal", "cause"), faults, "signals", sum(s["failingSignals"] for s in sources)
        )
    return None


@app.command
def check(file: DraftFile, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Check a source's settings before saving it. No connection is made."""
    require_no_fault(file, ApiClient(server).post("/sources/-/draft/try", {"text": draft_text(file)}))
    print("It is valid.")


@app.command
def write(
    source: str,
    signal: str,
    value: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Write a set-point to a signal that is marked writable.

    Parameters
    ----------
    value
        JSON, such as 21.5 or true. Anything else is text.
    """
    try:
        parsed = json.loads(value)
    except ValueError:
        parsed = value
    ApiClient(server).post(f"/sources/{part(source)}/write", {"signal": signal, "value": parsed})
    print("Written.")


def sources_table(sources: Sequence[Any]) -> tuple[Sequence[str], list[Sequence[Any]]]:
    keys = (
        "name",
        "type",
        "remote",
        "connected",
        "signals",
        "failingSignals",
        "readings",
        "missed",
        "lastError",
    )
    headings = ("source", "type", "remote", "connected", "signals", "failing", "readings", "missed", "error")
    return headings, [[source[key] for key in keys] for source in sources]
