"""`headrace receivers`."""

from cyclopts import App

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import print_json, print_table, printable
from headrace.cli.manage.queues import Yes

app = App(
    name="receivers", help="List those who are told of alarms; see, redrive and purge their dead letters."
)


@app.default
@app.command(name="list")
def list_receivers(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the receivers, each with its backlog and its last failure."""
    receivers, total = ApiClient(server).items("/twins/receivers", None)
    if server.json:
        return print_json(receivers)
    headings = ("receiver", "kind", "sent", "failed", "backlog", "gathered", "dead letters", "failure")
    members = ("id", "kind", "sent", "failed", "backlog", "gathered", "deadLetters", "failure")
    return print_table(headings, [[each[name] for name in members] for each in receivers], "receivers", total)


@app.command
def peek(receiver: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show the notices that a receiver refused."""
    letters, total = ApiClient(server).items(f"/twins/receivers/{part(receiver)}/dead-letters", None)
    if server.json:
        return print_json(letters)
    rows = [(each["notice"]["time"], each["notice"]["title"], each["reason"]) for each in letters]
    return print_table(("time", "notice", "reason"), rows, "dead letters", total)


@app.command
def redrive(receiver: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Send a receiver's dead letters again."""
    _take(server, receiver, "redrive", "Sent back")


@app.command
def purge(receiver: str, /, *, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Drop a receiver's dead letters."""
    if not yes:
        confirm(f"Drop the dead letters of {printable(receiver)}?")
    _take(server, receiver, "purge", "Purged")


def _take(server: ServerOptions, receiver: str, action: str, report: str) -> None:
    answer = ApiClient(server).post(f"/twins/receivers/{part(receiver)}/{action}", None)
    if server.json:
        print_json(answer)
    else:
        print(f"{report}: {answer['count']:,}")
