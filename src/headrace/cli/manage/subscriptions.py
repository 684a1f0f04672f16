"""`headrace twins subscriptions`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import note, print_json, print_table, printable, text_of
from headrace.cli.manage.queues import Limit, Yes
from headrace.cli.manage.twin_edits import document_in

app = App(
    name="subscriptions", help="List, create, pause and delete subscriptions, and handle their dead letters."
)

_COLUMNS = ("id", "status", "endpoint", "sent", "failed", "backlog", "deadLetters", "dropped", "failure")
_LETTERS_IN_A_PAGE = 100


@app.default
@app.command(name="list")
def list_subscriptions(*, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the subscriptions, each with why it is failing, if it is."""
    found, total = ApiClient(server).items("/twins/subscriptions", limit)
    if server.json:
        return print_json(found)
    return print_table(_COLUMNS, [[row[each] for each in _COLUMNS] for row in found], "subscriptions", total)


@app.command
def create(
    endpoint: str | None = None,
    /,
    *,
    type: str | None = None,
    watch: Annotated[list[str] | None, Parameter(negative="")] = None,
    q: Annotated[str | None, Parameter(name=["--query", "-q"])] = None,
    name: str | None = None,
    file: Path | None = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Create a subscription, and print its id.

    Parameters
    ----------
    endpoint
        Where notifications go: an http, https, mqtt or mqtts URL.
    type
        The type of the twins.
    watch
        An attribute whose changes are sent. Repeat it for more. By default all.
    q
        An NGSI-LD query that a twin must match.
    name
        A name for people.
    file
        A whole NGSI-LD subscription as JSON, to which the other options add.
    """
    document = {} if file is None else document_in(file)
    if endpoint is None and file is None:
        fail("give an endpoint, or --file", EXIT_BAD_INPUT)
    given = {
        "entities": type and [{"type": type}],
        "watchedAttributes": watch,
        "q": q,
        "subscriptionName": name,
    }
    document |= {member: value for member, value in given.items() if value}
    if endpoint is not None:
        others = document.get("notification")
        document["notification"] = (others if isinstance(others, dict) else {}) | {
            "endpoint": {"uri": endpoint}
        }
    created = ApiClient(server).post("/twins/subscriptions", document)
    return print_json(created) if server.json else print(printable(created["id"]))


@app.command
def pause(subscription: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Stop notifying. What already waits is kept, and changes made during the pause are never sent."""
    ApiClient(server).post(f"{_path(subscription)}/pause")
    note("Paused.")


@app.command
def resume(subscription: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Notify again."""
    ApiClient(server).post(f"{_path(subscription)}/resume")
    note("Resumed.")


@app.command
def retry(subscription: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Try a failing endpoint now, in place of waiting out the back-off."""
    ApiClient(server).post(f"{_path(subscription)}/retry")
    note("It is being tried again.")


@app.command
def delete(subscription: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Delete a subscription, with what waits for it."""
    if not yes:
        confirm(f"Delete {printable(subscription)}, with what waits for it?")
    ApiClient(server).call("DELETE", _path(subscription))
    note("Deleted.")


@app.command
def peek(subscription: str, /, *, limit: Limit = 10, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Print the oldest changes that the endpoint refused. Nothing is taken."""
    client, path, letters = ApiClient(server), f"{_path(subscription)}/dead-letters", []
    for offset in range(0, limit, _LETTERS_IN_A_PAGE):
        page = client.get(path, offset=offset, limit=min(limit - offset, _LETTERS_IN_A_PAGE))
        letters += page["items"]
        if offset + _LETTERS_IN_A_PAGE >= page["total"]:
            break
    if server.json:
        return print_json(letters)
    for letter in letters:
        print(f"{letter['at']} {printable(letter['reason'])}\n  {text_of(letter['data'])}")
    return None if letters else note("There are no dead letters.")


@app.command
def redrive(subscription: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Send the dead letters again, behind what already waits."""
    _take(subscription, "redrive", "Sent back", server)


@app.command
def purge(subscription: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Drop the dead letters."""
    if not yes:
        total = ApiClient(server).get(f"{_path(subscription)}/dead-letters", limit=1)["total"]
        confirm(f"Drop the {total:,} dead letters of {printable(subscription)}?")
    _take(subscription, "purge", "Purged", server)


def _take(subscription: str, verb: str, done: str, server: ServerOptions) -> None:
    answer = ApiClient(server).post(f"{_path(subscription)}/{verb}")
    if server.json:
        print_json(answer)
    else:
        print(f"{done}: {answer['count']:,}.")


def _path(subscription: str) -> str:
    return f"/twins/subscriptions/{part(subscription)}"
