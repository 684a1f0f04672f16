"""`headrace policies`."""

from typing import Annotated, Literal

from cyclopts import App, Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.connections import print_list
from headrace.cli.manage.output import note, print_json, print_members, printable
from headrace.cli.manage.queues import Arguments, Limit, Yes, parsed_arguments

app = App(name="policies", help="List, set and delete policies.")


@app.default
@app.command(name="list")
def list_policies(*, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the policies, in the order in which they are tried."""
    print_list(server, "policies", ("name", "pattern", "priority", "source", "queues", "arguments"), limit)


@app.command(name="set")
def set_policy(
    name: str,
    pattern: str,
    /,
    *,
    argument: Arguments = None,
    apply_to: Annotated[
        list[Literal["classic", "quorum", "stream", "exchange"]] | None, Parameter(negative="")
    ] = None,
    priority: int = 0,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    yes: Yes = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Store a policy, or replace it. It asks first if a queue is over the new limit.

    Parameters
    ----------
    pattern
        A regular expression, found anywhere in the name.
    apply_to
        Queues of this type, or exchanges. Repeatable. By default all.
    priority
        Of the policies that match, only the highest applies.
    dry_run
        Only show what it would apply to.
    """
    client, path = ApiClient(server), f"/policies/{part(name)}"
    body = {"pattern": pattern, "applyTo": apply_to or [], "priority": priority}
    body["arguments"] = parsed_arguments(argument)
    reach = client.post(f"{path}/try", body)
    if dry_run:
        return print_json(reach) if server.json else print_members(reach.items())
    if reach["overLimit"] and not yes:
        confirm(f"Queues over the new limit lose their oldest messages: {reach['overLimit']:,}. Go on?")
    client.call("PUT", path, body)
    return note(f"Set {printable(name)}. Queues: {reach['queues']:,}. Exchanges: {reach['exchanges']:,}.")


@app.command
def delete(name: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Delete a stored policy."""
    ApiClient(server).call("DELETE", f"/policies/{part(name)}")
    note(f"Deleted {printable(name)}.")
