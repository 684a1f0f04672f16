"""`headrace alarms`."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Final, Literal

from cyclopts import App, Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, EXIT_NOT_FOUND, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.output import print_json, print_members, print_table, printable

app = App(name="alarms", help="List alarms; acknowledge, shelve and unshelve them.")

_ID_PREFIX: Final = "urn:ngsi-ld:Alarm:"

Ids = Annotated[str, Parameter(help="Alarms' ids, whole or as the list shows them.")]


@Parameter(name="*", group="Selection")
@dataclass(frozen=True, kw_only=True)
class AlarmSelection:
    name: Annotated[str | None, Parameter(help="Those of this rule.")] = None
    route: Annotated[str | None, Parameter(help="Those of this route.")] = None
    twin: Annotated[str | None, Parameter(help="Those of the twin with this id.")] = None
    severity: Literal["critical", "major", "minor", "warning", "info"] | None = None
    state: Literal["active", "cleared"] | None = None


_ANY: Final = AlarmSelection()


@app.default
@app.command(name="list")
def list_alarms(
    *,
    all: Annotated[
        bool, Parameter(negative="", help="Also those that are cleared and acknowledged.")
    ] = False,
    limit: Annotated[int, Parameter(help="The most to list.")] = 100,
    search: Annotated[str | None, Parameter(help="Text that the id must hold.")] = None,
    sort: Annotated[
        str | None, Parameter(help="A member, such as severity; --sort=-activations reverses.")
    ] = None,
    selection: AlarmSelection = _ANY,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List the alarms that are active, unacknowledged or shelved. The last to be raised comes first."""
    alarms, total = ApiClient(server).items(
        "/alarms", limit, standing=not all, search=search, sort=sort, **asdict(selection)
    )
    if server.json:
        return print_json(alarms)
    headings = ("alarm", "severity", "state", "acknowledged", "shelved until", "raised", "message")
    members = ("severity", "state", "acknowledged", "shelvedUntil", "raisedAt", "message")
    rows = [(_short_id(alarm), *(alarm[member] for member in members)) for alarm in alarms]
    return print_table(headings, rows, "alarms", total)


@app.command
def show(alarm: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show one alarm."""
    found = ApiClient(server).get(_path(alarm))
    if server.json:
        print_json(found)
    else:
        print_members((name, value) for name, value in found.items() if value is not None)


@app.command
def events(
    alarm: str | None = None,
    /,
    *,
    limit: Annotated[int, Parameter(help="The most to list.")] = 100,
    search: Annotated[str | None, Parameter(help="Text that the id must hold.")] = None,
    selection: AlarmSelection = _ANY,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List when one alarm, or any, was raised, cleared, acknowledged and shelved, newest first."""
    members, total = ["time", "event", "reading", "user", "until", "note"], 0
    if alarm is None:
        asked = {"limit": limit, "search": search, **asdict(selection)}
        found = ApiClient(server).get("/alarms/events", **asked)["items"]
        members.insert(1, "alarm")
    elif search or selection != _ANY:
        fail("give an alarm or a selection, not both", EXIT_BAD_INPUT)
    else:
        found, total = ApiClient(server).items(f"{_path(alarm)}/events", limit)
    if server.json:
        return print_json(found)
    rows = [event | {"alarm": event.get("alarm", "").removeprefix(_ID_PREFIX)} for event in found]
    return print_table(members, [[row[member] for member in members] for row in rows], "events", total)


@app.command(name="acknowledge", alias="ack")
def acknowledge(
    *alarms: Ids,
    comment: Annotated[str, Parameter(help="What was found or done.")] = "",
    selection: AlarmSelection = _ANY,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Acknowledge these alarms, or all that match a selection."""
    chosen = _chosen(server, alarms, selection, acknowledged=False)
    _post_action(server, chosen, "acknowledge", {"comment": comment}, "acknowledged by {acknowledgedBy}")


@app.command
def shelve(
    *alarms: Ids,
    reason: Annotated[str, Parameter(help="Why.")],
    duration: Annotated[str | None, Parameter(name="--for", help="How long, such as 8h.")] = None,
    until: Annotated[str | None, Parameter(help="In place of --for, such as 2026-05-01T06:00:00Z.")] = None,
    selection: AlarmSelection = _ANY,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Shelve these alarms, or all that match a selection, so that nobody is told of them for a time."""
    if (duration is None) == (until is None):
        fail("give exactly one of --for and --until", EXIT_BAD_INPUT)
    body = {"reason": reason, "for": duration, "until": until}
    _post_action(server, _chosen(server, alarms, selection), "shelve", body, "shelved until {shelvedUntil}")


@app.command
def unshelve(*alarms: Ids, selection: AlarmSelection = _ANY, server: ServerOptions = DEFAULT_SERVER) -> None:
    """End the shelving of these alarms, or of all that match a selection."""
    _post_action(server, _chosen(server, alarms, selection, shelved=True), "unshelve", None, "not shelved")


def _chosen(
    server: ServerOptions, alarms: tuple[str, ...], selection: AlarmSelection, **more: bool
) -> list[str]:
    if bool(alarms) == (selection != _ANY):
        fail("name some alarms, or else select them, as with --name or --state", EXIT_BAD_INPUT)
    if alarms:
        return list(alarms)
    found, _ = ApiClient(server).items("/alarms", None, **asdict(selection), **more)
    if not found:
        fail("no alarm that this applies to matches the selection", EXIT_NOT_FOUND)
    return list(dict.fromkeys(alarm["id"] for alarm in found))


def _post_action(server: ServerOptions, alarms: list[str], action: str, body: Any, report: str) -> None:
    client, answers = ApiClient(server), []
    for alarm in alarms:
        answers.append(client.post(f"{_path(alarm)}/{action}", body))
        if not server.json:
            print(printable(f"{_short_id(answers[-1])}: {report.format_map(answers[-1])}"))
    if server.json:
        print_json(answers)


def _short_id(alarm: dict[str, Any]) -> str:
    return str(alarm["id"]).removeprefix(_ID_PREFIX)


def _path(alarm: str) -> str:
    return f"/alarms/{part(_ID_PREFIX + alarm.removeprefix(_ID_PREFIX))}"
