"""`headrace routes`."""

from collections.abc import Sequence
from typing import Any

from cyclopts import App

from headrace.cli.manage.client import DEFAULT_SERVER, Client, Server, part
from headrace.cli.manage.messages import Payload, PayloadFile, given_payload
from headrace.cli.manage.output import print_json, print_members, print_table, printable, text_of

app = App(name="routes", help="List routes; pause, resume and flush one, or try a message on it.")


@app.default
@app.command(name="list")
def list_routes(*, server: Server = DEFAULT_SERVER) -> None:
    """List the routes, with their counts since the server started."""
    routes, _ = Client(server).items("/routes")
    if server.json:
        print_json(routes)
    else:
        print_table(*routes_table(routes), "routes")


@app.command
def show(route: str, /, *, server: Server = DEFAULT_SERVER) -> None:
    """Show one route, with the counts of each stage."""
    found = Client(server).get(f"/routes/{part(route)}")
    if server.json:
        return print_json(found)
    headings, [row] = routes_table([found])
    more = [("dead letter queue", found["deadLetterQueue"]), ("subscribes to", ", ".join(found["subscribe"]))]
    print_members([*zip(headings, row, strict=True), *more])
    if found["stages"]:
        print()
        rows = [
            (
                *(stage[key] for key in ("stage", "in", "out", "failed", "keys")),
                "; ".join(f"{reason}: {count:,}" for reason, count in stage["dropped"].items()),
            )
            for stage in found["stages"]
        ]
        print_table(("stage", "in", "out", "failed", "keys", "dropped"), rows, "stages")
    return None


@app.command
def pause(route: str, /, *, server: Server = DEFAULT_SERVER) -> None:
    """Pause a route. It stays paused through a restart."""
    _steer(server, route, "pause", "Paused. Waiting: {queueDepth:,}.")


@app.command
def resume(route: str, /, *, server: Server = DEFAULT_SERVER) -> None:
    """Resume a route."""
    _steer(server, route, "resume", "Resumed. Waiting: {queueDepth:,}.")


@app.command
def flush(route: str, /, *, server: Server = DEFAULT_SERVER) -> None:
    """Close a route's time windows now."""
    _steer(server, route, "flush", "Flushed: {flushed:,}.")


@app.command(name="try")
def try_message(
    route: str,
    topic: str,
    payload: Payload = None,
    /,
    *,
    file: PayloadFile = None,
    server: Server = DEFAULT_SERVER,
) -> None:
    """Run one message through a copy of a route, and print what would come of it."""
    tried = Client(server).post(f"/routes/{part(route)}/try", {"topic": topic} | given_payload(payload, file))
    if server.json:
        return print_json(tried)
    for step in tried["steps"]:
        print(printable(f"{step['outcome']:<13} {step['place']}: {step['detail']}"))
    for output in tried["outputs"]:
        rest = {member: value for member, value in output.items() if member not in ("route", "target")}
        print(f"{'output':<13} {printable(output['target'])}: {text_of(rest)}")
    return None


def routes_table(routes: list[dict[str, Any]]) -> tuple[Sequence[str], list[Sequence[Any]]]:
    headings = ("route", "target", "state", "backlog", "in", "filtered", "out", "dropped", "dead letters")
    return headings, [
        (
            route["id"],
            route["target"],
            "paused" if route["paused"] else "held" if route["held"] else "running",
            route["queueDepth"],
            route["in"],
            sum(sum(stage["dropped"].values()) for stage in route["stages"]),
            route["out"] + route["twinWrites"] + route["streamAppends"],
            route["dropped"] + route["skipped"],
            route["deadLetters"],
        )
        for route in routes
    ]


def _steer(server: Server, route: str, action: str, report: str) -> None:
    answer = Client(server).post(f"/routes/{part(route)}/{action}")
    if server.json:
        print_json(answer)
    else:
        print(report.format_map(answer))
