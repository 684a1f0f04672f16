"""`headrace twins`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage import corrections, subscriptions, trends, twin_edits
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.erase import erase
from headrace.cli.manage.output import note, print_json, print_members, print_table, printable
from headrace.cli.manage.queues import Limit

app = App(name="twins", help="Search and edit twins, export their history, and manage subscriptions.")
app.command(subscriptions.app)
app.command(twin_edits.create)
app.command(twin_edits.set_attribute, name="set")
app.command(twin_edits.delete)
app.command(trends.trend)
app.command(corrections.delete_range)
app.command(corrections.replace_range)
app.command(corrections.recompute)
app.command(corrections.apply_retention)
app.command(erase)

_VALUE_MEMBERS = ("value", "object", "languageMap", "vocab", "json", "valueList", "objectList")
_NOT_ATTRIBUTES = ("id", "type", "scope", "createdAt", "modifiedAt", "expiresAt")
_NO_ADVICE: dict[str, Any] = {"attributes": [], "mistakes": [], "suggestion": None}
_PROBE_WAIT_S = 6


@app.default
@app.command(name="list")
def list_twins(
    *,
    type: str | None = None,
    q: Annotated[str | None, Parameter(name=["--query", "-q"])] = None,
    search: str | None = None,
    sort: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    limit: Limit = 100,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Search the twins.

    Parameters
    ----------
    type
        An entity type.
    q
        An NGSI-LD query, such as 'speed>1400'.
    search
        Text that the id must hold.
    sort
        An attribute, id, type or modifiedAt. A - before it reverses the order.
    """
    client = ApiClient(server)
    advice = client.get("/twins/advice", type=type, q=q) if type or q else _NO_ADVICE
    for mistake in advice["mistakes"]:
        note(printable(mistake))
    if advice["suggestion"]:
        note(f"Did you mean {printable(advice['suggestion'])} ?")
    entities, total = client.items("/twins/entities", limit, type=type, q=q, search=search, sort=sort)
    if server.json:
        return print_json(entities)
    sorted_by = (sort or "id").removeprefix("-")
    shown = [
        name for name in dict.fromkeys([*advice["attributes"], sorted_by]) if name not in _NOT_ATTRIBUTES
    ]
    rows = [
        (
            each["id"],
            each["type"],
            *(", ".join(map(_value, _attributes(each).get(name, ()))) for name in shown),
            each["modifiedAt"],
            ", ".join(_attributes(each)),
        )
        for each in entities
    ]
    return print_table(("id", "type", *shown, "modified", "attributes"), rows, "twins", total)


@app.command
def types(*, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the entity types, each with its count and its attributes."""
    found, total = ApiClient(server).items("/twins/types", limit)
    if server.json:
        return print_json(found)
    rows = [(each["type"], each["count"], ", ".join(each["attributes"])) for each in found]
    return print_table(("type", "twins", "attributes"), rows, "types", total)


@app.command
def signals(entity: str, /, *, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the attributes of which a twin has history, even if it was deleted."""
    found, total = ApiClient(server).items("/twins/signals", limit, entity=entity)
    if server.json:
        return print_json(found)
    members = ("attribute", "label", "kind", "unit")
    return print_table(members, [[each[member] for member in members] for each in found], "signals", total)


@app.command(name="map")
def map_twins(
    *,
    type: str | None = None,
    q: Annotated[str | None, Parameter(name=["--query", "-q"])] = None,
    bbox: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Show where the twins are, in clusters.

    Parameters
    ----------
    type
        An entity type.
    q
        An NGSI-LD query.
    bbox
        Only those within west,south,east,north, in degrees.
    """
    found = ApiClient(server).get("/twins/map", type=type, q=q, bbox=bbox)
    if server.json:
        return print_json(found)
    marks = sorted(found["marks"], key=lambda mark: -mark["count"])
    rows = [
        (mark["count"], *(f"{each:.5f}" for each in mark["centre"]), mark["type"], mark["id"])
        for mark in marks
    ]
    return print_table(("twins", "longitude", "latitude", "type", "id"), rows, "located twins")


@app.command
def show(entity: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Show one twin's attributes."""
    found = ApiClient(server).get(f"/twins/entities/{part(entity)}")
    if server.json:
        return print_json(found)
    print_members((member, found[member]) for member in _NOT_ATTRIBUTES if member in found)
    print()
    rows = [
        (
            name,
            _value(each),
            each.get("unitCode"),
            each["quality"].get("value") if isinstance(each.get("quality"), dict) else None,
            each.get("observedAt"),
        )
        for name, instances in _attributes(found).items()
        for each in instances
    ]
    return print_table(("attribute", "value", "unit", "quality", "observed"), rows, "attributes")


@app.command
def history(
    *entity: str,
    type: str | None = None,
    q: Annotated[str | None, Parameter(name=["--query", "-q"])] = None,
    attribute: Annotated[list[str] | None, Parameter(name=["--attribute", "-a"], negative="")] = None,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    to: str | None = None,
    bucket: str | None = None,
    timezone: str | None = None,
    offset: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    fn: str | None = None,
    max_gap: str | None = None,
    rollover: float | None = None,
    state: str | None = None,
    unit: str | None = None,
    fill: Literal["none", "null", "previous", "linear"] = "none",
    combine: Literal["sum", "avg", "min", "max", "count"] | None = None,
    layout: Literal["long", "wide"] = "long",
    quality: Literal["usable", "all"] = "usable",
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    format: Literal["csv", "json", "parquet", "arrow"] | None = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Export history, of any length, as CSV, JSON, Parquet or Arrow.

    Parameters
    ----------
    entity
        The ids of the twins.
    type
        Instead of ids: every twin of this type.
    q
        Only the twins that now match this NGSI-LD query.
    attribute
        An attribute or a signal's id. Repeat it for more. By default all.
    start
        RFC 3339, a date, Unix milliseconds, or such as now-1h. By default the beginning.
    to
        The same. It is not included.
    bucket
        Such as 5m, 1d, 1w or 1mo, for a row for each. By default a row is a sample.
    timezone
        An IANA zone, such as Europe/Berlin, for buckets and times. By default UTC.
    offset
        Moves each bucket's start, as 6h does for shifts that begin at 06:00.
    fn
        For buckets: a list out of avg, sum, min, max, count, first, last, stddev, twavg, integral,
        timeInState, increase, changes, coverage, median, or a percentile like p95.
    max_gap
        The longest that a value holds without another sample.
    rollover
        For increase: the count at which the counter returns to 0.
    state
        For timeInState: the value whose time is wanted.
    unit
        The unit of time of integral and timeInState. By default 1h.
    fill
        What a bucket without a sample gets.
    combine
        Makes one series of each attribute, across the twins.
    layout
        With wide, each signal has a column.
    quality
        With all, buckets count BAD and STALE samples too.
    output
        A file. By default standard output.
    format
        By default that of the file's suffix, or else csv.
    """
    from headrace.cli.manage.export import export

    suffix = "" if output is None else output.suffix.lower().removeprefix(".")
    chosen = format or (
        "json" if server.json else suffix if suffix in ("json", "parquet", "arrow") else "csv"
    )
    if chosen == "parquet" and output is None:
        fail("Parquet needs a file; name one with --output", EXIT_BAD_INPUT)
    if fn and not bucket:
        fail("--fn needs --bucket", EXIT_BAD_INPUT)
    selection = {"entity": list(entity), "type": type, "attribute": attribute, "from": start, "to": to}
    calendar = {"bucket": bucket, "timezone": timezone, "offset": offset}
    functions = {"fn": fn, "maxGap": max_gap, "rollover": rollover, "state": state, "unit": unit}
    shape = {"q": q, "quality": quality, "fill": fill, "combine": combine, "layout": layout}
    export(ApiClient(server), selection | calendar | functions | shape, chosen, output)


@app.command
def registrations(*, limit: Limit = 100, server: ServerOptions = DEFAULT_SERVER) -> None:
    """List the context source registrations, each with why its source is failing, if it is."""
    found, total = ApiClient(server).items("/twins/registrations", limit, probe=_PROBE_WAIT_S)
    if server.json:
        return print_json(found)
    rows = [
        (row["id"], row["mode"], row["endpoint"], ", ".join(row["types"]), row["state"], row["failure"])
        for row in found
    ]
    return print_table(("id", "mode", "endpoint", "types", "state", "failure"), rows, "registrations", total)


def _value(instance: dict[str, Any]) -> str:
    return next(
        (json.dumps(instance[key], ensure_ascii=False) for key in _VALUE_MEMBERS if key in instance), ""
    )


def _attributes(entity: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    named = {name: value for name, value in entity.items() if name not in _NOT_ATTRIBUTES}
    return {name: value if isinstance(value, list) else [value] for name, value in named.items()}
