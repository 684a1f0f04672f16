"""`headrace twins erase`."""

from typing import Annotated

from cyclopts import Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import print_json, printable
from headrace.cli.manage.queues import Yes

_COUNTS = {
    "entities": "Entities",
    "histories": "Histories",
    "snapshotCopies": "Copies in snapshots",
    "changes": "Entries of change streams",
    "notifications": "Waiting and dead notifications",
}


def erase(
    *entity: str,
    all: Annotated[bool, Parameter(negative="")] = False,
    yes: Yes = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Erase twins for good, with their history, changes, notifications and copies in snapshots.

    The store's files are written anew, and the server waits for that. So name many twins in one command.

    Parameters
    ----------
    entity
        The ids of the twins.
    all
        Instead of ids: every twin of the namespace that --namespace names.
    """
    if bool(entity) == all:
        fail("name the twins to erase, or pass --all with --namespace", EXIT_BAD_INPUT)
    if all and not server.namespace:
        fail("--all needs --namespace", EXIT_BAD_INPUT)
    what = f"every twin in {server.namespace}" if all else ", ".join(entity)
    if not yes:
        confirm(f"Erase {printable(what)} for good, with all history?")
    report = ApiClient(server, timeout_s=None).post("/twins/erase", {"entities": entity, "all": all})
    if server.json:
        return print_json(report)
    found = [f"  {label}: {report[name]:,}" for name, label in _COUNTS.items() if report[name]]
    print("Erased:" if found else "The store holds nothing of that.", *found, sep="\n")
    return print("Not reached:", *(f"  {place}" for place in report["notReached"]), sep="\n")
