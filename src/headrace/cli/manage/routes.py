"""`headrace routes`."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import App, Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.definitions import DraftFile, add_commands, draft_text, require_no_fault
from headrace.cli.manage.messages import Payload, PayloadFile, given_payload
from headrace.cli.manage.output import note, print_json, print_members, print_table, printable, text_of

app = App(name="routes", help="List, add and change routes; pause, resume and flush one, or try a message.")
add_commands(app, "route")

_LOOK_EVERY_S = 0.25


@app.default
@app.command(name="list")
def list_routes(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the routes, with their counts since the server started."""
    routes, _ = ApiClient(server).items("/routes")
    if server.json:
        print_json(routes)
    else:
        print_table(*routes_table(routes), "routes")


@app.command
def show(route: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show one route, with the counts of each stage."""
    found = ApiClient(server).get(f"/routes/{part(route)}")
    if server.json:
        return print_json(found)
    headings, [row] = routes_table([found])
    more = [
        ("dead letters waiting", found["deadLettersWaiting"]),
        ("dead letter queue", found["deadLetterQueue"]),
        ("subscribes to", ", ".join(found["subscribe"])),
        (
            "owner",
            "the config file" if found["owner"] == "file" else f"the store, version {found['version']}",
        ),
    ]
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
def pause(route: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Pause a route. It stays paused through a restart."""
    if _post_action(server, route, "pause", "Paused. Waiting: {queueDepth:,}.")["dropsWhilePaused"]:
        note("This route drops the messages that arrive while it is paused.")


@app.command
def resume(route: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Resume a route."""
    _post_action(server, route, "resume", "Resumed. Waiting: {queueDepth:,}.")


@app.command
def flush(route: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Close a route's time windows now."""
    _post_action(server, route, "flush", "Flushed: {flushed:,}.")


@app.command(name="try")
def try_message(
    route: str,
    topic: str,
    payload: Payload = None,
    /,
    *,
    file: PayloadFile = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Run one message through a copy of a route, and print what would come of it."""
    tried = ApiClient(server).post(
        f"/routes/{part(route)}/try", {"topic": topic} | given_payload(payload, file)
    )
    if server.json:
        return print_json(tried)
    return _print_trial(tried)


@app.command
def check(
    file: DraftFile,
    /,
    *,
    listen: Annotated[float, Parameter(help="Seconds to gather real messages, to run through it.")] = 0,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Check a route before saving it, and show what each stage makes of recent messages."""
    client, draft = ApiClient(server), {"text": draft_text(file)}
    checked = client.post("/routes/-/draft/try", draft)
    require_no_fault(file, checked)
    deadline, messages = time.monotonic() + listen, []
    while listen:
        messages = client.get("/topics/recent", filter=checked["subscribe"])["items"]
        if time.monotonic() >= deadline:
            break
        time.sleep(_LOOK_EVERY_S)
    if messages:
        checked = client.post("/routes/-/draft/try", draft | {"messages": messages})
    if server.json:
        print_json(checked)
    elif checked["tried"] is None:
        print("It is valid." + (" No message came on its topics." if listen else ""))
    else:
        _print_trial(checked["tried"])


@app.command
def suggest(
    topic: str,
    payload: Payload = None,
    /,
    *,
    file: PayloadFile = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Print a first draft of a route that makes twins of messages like this one."""
    _print_suggestion(server, {"message": {"topic": topic} | given_payload(payload, file)})


@app.command
def suggest_alarm(
    entity: str, signal: str, /, *, above: float, server: ServerOptions = DEFAULT_SERVER
) -> None:
    """Print a first draft of a route with an alarm on one signal of a twin."""
    _print_suggestion(server, {"alarm": {"entity": entity, "signal": signal}}, above=above)


def _print_suggestion(server: ServerOptions, body: dict[str, Any], **condition: float) -> None:
    from headrace.config.yaml_documents import render_yaml

    config = ApiClient(server).post("/routes/-/suggest", body)["config"]
    for stage in config.get("pipeline", []):
        stage.get("alarm", {}).update(condition)
    if server.json:
        print_json(config)
    else:
        print("\n".join(map(printable, render_yaml(config).splitlines())))


def _print_trial(tried: dict[str, Any]) -> None:
    for text in tried["notes"]:
        note(text)
    for index, stage in enumerate(tried["stages"]):
        for output in stage["outputs"]:
            place = f"pipeline[{index}].{stage['stage']}"
            print(f"{'passed':<13} {place}: {text_of(output['topic'])} {text_of(output['payload'])}")
    for alarm in tried["alarms"]:
        print(f"{'alarm':<13} {text_of(alarm['event'])}: {text_of(alarm['message'])}")
    for step in tried["steps"]:
        print(printable(f"{step['outcome']:<13} {step['place']}: {step['detail']}"))
    for output in tried["outputs"]:
        rest = {member: value for member, value in output.items() if member not in ("route", "target")}
        print(f"{'output':<13} {printable(output['target'])}: {text_of(rest)}")


def _state(route: dict[str, Any]) -> str:
    if route["fault"] is not None:
        return f"stopped: {route['fault']}"
    return "paused" if route["paused"] else "held" if route["held"] else "running"


def routes_table(routes: list[dict[str, Any]]) -> tuple[Sequence[str], list[Sequence[Any]]]:
    headings = ("route", "target", "state", "backlog", "in", "filtered", "out", "dropped", "dead letters")
    return headings, [
        (
            route["id"],
            route["target"],
            _state(route),
            route["queueDepth"],
            route["in"],
            sum(sum(stage["dropped"].values()) for stage in route["stages"]),
            route["out"] + route["twinWrites"] + route["streamAppends"],
            route["dropped"] + route["skipped"],
            route["deadLetters"],
        )
        for route in routes
    ]


def _post_action(server: ServerOptions, route: str, action: str, report: str) -> Any:
    answer = ApiClient(server).post(f"/routes/{part(route)}/{action}")
    if server.json:
        print_json(answer)
    else:
        print(report.format_map(answer))
    return answer
