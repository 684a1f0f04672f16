"""`headrace twins trend`."""

from typing import Annotated, Any

from cyclopts import Parameter

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.output import note, print_json, print_table, printable
from headrace.twins.model.times import format_instant


def trend(
    *signal: str,
    start: Annotated[str, Parameter(name="--from")] = "now-1d",
    to: str | None = None,
    timezone: str | None = None,
    max_gap: str | None = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """List the gaps, bad stretches and alarms of some signals. With --json, their charts' points too.

    Parameters
    ----------
    signal
        A twin's id and an attribute, as 'ID|ATTRIBUTE'.
    start
        RFC 3339, a date, Unix milliseconds, or such as now-1h.
    to
        The same. By default now.
    timezone
        The IANA zone of a time that names none. By default UTC.
    max_gap
        A longer silence is a gap. By default the signal's own rate decides.
    """
    asked = {"signal": list(signal), "from": start, "to": to, "timezone": timezone, "maxGap": max_gap}
    found = ApiClient(server).get("/twins/trend", **asked)
    if server.json:
        return print_json(found)
    for missing in sorted(set(signal) - {series["signal"] for series in found["series"]}):
        note(f"{printable(missing)} has no history.")
    rows = [
        _row(period, series["entity"], series["label"], period.get("reason", "gap"))
        for series in found["series"]
        for period in series["gaps"] + series["bad"]
    ] + [
        _row(period, alarm["twin"], alarm["name"], f"{alarm['severity']} alarm")
        for alarm in found["alarms"]
        for period in alarm["active"]
    ]
    return print_table(("from", "to", "twin", "of", "what"), sorted(rows), "gaps, bad stretches or alarms")


def _row(period: dict[str, Any], *described: str) -> tuple[str, ...]:
    return *(format_instant(round(period[edge]) * 1000) for edge in ("start", "end")), *described
