"""`headrace twins subscriptions`."""

from cyclopts import App

from headrace.cli.manage.client import DEFAULT_SERVER, Client, Server, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import note, print_json, print_table, printable, text_of
from headrace.cli.manage.queues import Limit, Yes

app = App(name="subscriptions", help="List the subscriptions; peek at, send again or purge dead letters.")

_COLUMNS = ("id", "status", "endpoint", "sent", "failed", "backlog", "deadLetters", "dropped", "failure")
_LETTERS_IN_A_PAGE = 100


@app.default
@app.command(name="list")
def list_subscriptions(*, limit: Limit = 100, server: Server = DEFAULT_SERVER) -> None:
    """List the subscriptions, each with why it is failing, if it is."""
    found, total = Client(server).items("/twins/subscriptions", limit)
    if server.json:
        return print_json(found)
    return print_table(_COLUMNS, [[row[each] for each in _COLUMNS] for row in found], "subscriptions", total)


@app.command
def peek(subscription: str, /, *, limit: Limit = 10, server: Server = DEFAULT_SERVER) -> None:
    """Print the oldest changes that the endpoint refused. Nothing is taken."""
    client, path, letters = Client(server), f"{_path(subscription)}/dead-letters", []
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
def redrive(subscription: str, /, *, server: Server = DEFAULT_SERVER) -> None:
    """Send the dead letters again, behind what already waits."""
    _take(subscription, "redrive", "Sent back", server)


@app.command
def purge(subscription: str, /, *, yes: Yes = False, server: Server = DEFAULT_SERVER) -> None:
    """Drop the dead letters."""
    if not yes:
        total = Client(server).get(f"{_path(subscription)}/dead-letters", limit=1)["total"]
        confirm(f"Drop the {total:,} dead letters of {printable(subscription)}?")
    _take(subscription, "purge", "Purged", server)


def _take(subscription: str, verb: str, done: str, server: Server) -> None:
    answer = Client(server).post(f"{_path(subscription)}/{verb}")
    if server.json:
        print_json(answer)
    else:
        print(f"{done}: {answer['count']:,}.")


def _path(subscription: str) -> str:
    return f"/twins/subscriptions/{part(subscription)}"
