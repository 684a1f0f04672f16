"""`headrace status`, `top` and `nodes`."""

import contextlib
import json
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from headrace.cli.exits import EXIT_FAILED
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.output import (
    Rate,
    console,
    duration_text,
    print_json,
    print_table,
    printable,
    table,
)
from headrace.cli.manage.routes import routes_table

if TYPE_CHECKING:
    from rich.console import RenderableType

_BUSIEST = 10
_RATE_SPAN_S = 0.6  # with the server's own wait, a second: many sensors send no more often


def status(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show the flow through a running server. Exits with 1 on an alarm, a stalled link or a failing sink."""
    client = ApiClient(server)
    client.get("/overview")  # rates count from here
    time.sleep(_RATE_SPAN_S)
    overview = client.get("/overview")
    if server.json:
        print_json(overview)
    else:
        console().print(_summary(overview))
    if overview["alarms"] or overview["stalledLinks"] or overview["sinks"]["failing"]:
        sys.exit(EXIT_FAILED)


def top(
    *,
    every: Annotated[float, Parameter(validator=validators.Number(gte=0.2, lte=3600))] = 1,
    count: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Keep showing the flow, and the routes and queues with the longest backlogs.

    Parameters
    ----------
    every
        Seconds between updates.
    count
        Stop after this many.
    """
    from rich.console import Group
    from rich.live import Live

    client, screen, shown = ApiClient(server), console(), 0
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        is_live = screen.is_terminal and not server.json
        live = stack.enter_context(Live(console=screen, auto_refresh=False)) if is_live else None
        while shown != count:
            time.sleep(every if shown else 0)
            shown += 1
            overview = client.get("/overview")
            routes, _ = client.items("/routes", _BUSIEST, sort="-queueDepth")
            queues, _ = client.items("/queues", _BUSIEST, sort="-depth", kind="queue")
            if server.json:
                print(json.dumps({"overview": overview, "routes": routes, "queues": queues}), flush=True)
                continue
            backlogs = [
                (each["name"], each["depth"], each["unacked"], each["consumers"])
                for each in queues
                if each["depth"] or each["unacked"]
            ]
            parts = [_summary(overview)]
            parts += ["", table(*routes_table(routes))] if routes else []
            parts += ["", table(("queue", "waiting", "unacked", "consumers"), backlogs)] if backlogs else []
            if live is None:
                screen.print(Group(*parts, ""))
            else:
                live.update(Group(*parts), refresh=True)


def nodes(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the nodes of the cluster. Exits with 1 unless all are up."""
    found, _ = ApiClient(server).items("/nodes")
    if server.json:
        print_json(found)
    else:
        rows = [
            (
                *(node[key] for key in ("name", "state", "version")),
                ", ".join(node["roles"]),
                ", ".join(node["runs"]),
                duration_text(node["uptimeSeconds"]),
                node["memoryBytes"] >> 20,
                node["addresses"].get("http"),
                node["trouble"] or _refusal(node),
            )
            for node in found
        ]
        print_table(
            ("node", "state", "version", "roles", "runs", "up", "MiB", "http", "trouble"), rows, "nodes"
        )
    if any(node["state"] != "up" for node in found):
        sys.exit(EXIT_FAILED)


def _summary(overview: dict[str, Any]) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    def counted(count: dict[str, Any]) -> tuple[int, Rate]:
        return count["total"], Rate(count["rate"])

    def facts(**figures: int) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {figure:,}" for name, figure in figures.items())

    broker, routes, twins, sinks = (overview[part] for part in ("broker", "routes", "twins", "sinks"))
    of_broker = facts(**{key: broker[key] for key in ("queues", "streams", "sessions", "retained")})
    of_routes = facts(
        routes=routes["count"],
        paused=routes["paused"],
        filtered=routes["filtered"]["total"],
        dead_letters=routes["deadLetters"]["total"],
    )
    of_twins = facts(
        entities=twins["entities"],
        subscriptions=twins["subscriptions"],
        failing=twins["failingSubscriptions"],
        **({"readings_dated_in_the_future": twins["readingsInFuture"]} if twins["readingsInFuture"] else {}),
    )
    rows = [
        *(
            (wire["name"], *counted(wire["received"]), None, facts(connections=wire["connections"]))
            for wire in overview["wires"]
        ),
        ("broker", *counted(broker["published"]), broker["backlog"], of_broker),
        ("routes", *counted(routes["received"]), routes["backlog"], of_routes),
        ("twins", *counted(twins["writes"]), twins["backlog"], of_twins),
        (
            "sinks",
            *counted(sinks["delivered"]),
            sinks["backlog"],
            facts(sinks=sinks["count"], failing=sinks["failing"]),
        ),
    ]
    if (bridges := overview["bridges"])["count"]:
        of_bridges = facts(bridges=bridges["count"], disconnected=bridges["disconnected"])
        rows.append(("bridges", *counted(bridges["messages"]), bridges["backlog"], of_bridges))
    title = f"Headrace {overview['version']} on {printable(overview['device'])}"
    usage = f", up {duration_text(overview['uptimeSeconds'])}, {overview['memoryBytes'] >> 20:,} MiB"
    parts: list[RenderableType] = [Text.assemble((title, "bold"), usage)]
    parts += [Text(f"Publishers are held back: {alarm}", "bold red") for alarm in overview["alarms"]]
    for link in overview["stalledLinks"]:
        which = printable(link["name"]) if link["name"] else f"({link['count']:,})"
        parts.append(Text(f"Stalled: {link['kind']} {which}", "bold red"))
    for link in overview["linkDeadLetters"]:
        which = f"{link['kind']} {printable(link['name'])}" if link["name"] else f"{link['kind']}s"
        parts.append(Text(f"Dead letters of {which}: {link['count']:,}", "yellow"))
    parts += ["", table(("part", "messages", "rate", "backlog", ""), rows)]
    if drops := [(drop["part"], drop["reason"], *counted(drop)) for drop in overview["drops"]]:
        parts += ["", table(("dropped by", "reason", "messages", "rate"), drops)]
    return Group(*parts)


def _refusal(node: dict[str, Any]) -> str | None:
    refused = node["refusedReload"]
    return refused and f"it refused a reload at {refused['time']}: {refused['cause']}"
