"""`headrace delayed`."""

from cyclopts import App

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import print_json, print_members
from headrace.cli.manage.queues import Yes

app = App(name="delayed", help="Count or purge the messages that wait for their time.")


@app.default
def show(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show how many messages are delayed."""
    delayed = ApiClient(server).get("/delayed")
    if server.json:
        print_json(delayed)
    else:
        print_members(delayed.items())


@app.command
def purge(*, yes: Yes = False, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Drop all delayed messages of the namespace, whoever sent them."""
    client = ApiClient(server)
    if not yes:
        confirm(f"Drop all {client.get('/delayed')['depth']:,} delayed messages?")
    answer = client.post("/delayed/purge")
    if server.json:
        print_json(answer)
    else:
        print(f"Purged: {answer['purged']:,}.")
