"""`headrace twins delete-range`, `replace-range`, `recompute` and `apply-retention`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from cyclopts import Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.confirming import confirm
from headrace.cli.manage.output import note, print_json, printable
from headrace.cli.manage.queues import Yes
from headrace.cli.recordings.options import ReadOptions

_SAMPLES_PER_REQUEST: Final = 20_000

Attributes = Annotated[list[str] | None, Parameter(name=["--attribute", "-a"], negative="")]
Start = Annotated[str, Parameter(name="--from", help="RFC 3339, Unix milliseconds, or such as now-1h.")]
End = Annotated[str, Parameter(help="The same. It is not included.")]
_Sample = tuple[int, str, Any, str]  # its time, signal, value and quality


def delete_range(
    *entity: str,
    start: Start,
    to: End,
    type: str | None = None,
    attribute: Attributes = None,
    dataset: str | None = None,
    yes: Yes = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Delete a time range of history.

    Parameters
    ----------
    entity
        The ids of the twins.
    type
        Instead of ids: every twin of this type.
    attribute
        An attribute or a signal's id. Repeat it for more. By default all.
    dataset
        A datasetId, or @none for the plain series. By default all.
    """
    if not entity and not type:
        fail("name the twins, or their --type", EXIT_BAD_INPUT)
    if not yes:
        what = f"{', '.join(attribute or ['all attributes'])} of {', '.join(entity) or f'every {type}'}"
        confirm(printable(f"Delete the history of {what}, from {start} to {to}?"))
    selection = {"entity": list(entity), "type": type, "attribute": attribute, "datasetId": dataset}
    params = selection | {"from": start, "to": to}
    answer = ApiClient(server, timeout_s=None).call("DELETE", "/twins/history", params=params)
    return print_json(answer) if server.json else print(f"Samples deleted: {answer['deleted']:,}.")


def replace_range(
    entity: str,
    file: Path,
    /,
    *,
    since: Annotated[str | None, Parameter(name="--from")] = None,
    to: str | None = None,
    dataset: str = "",
    yes: Yes = False,
    reading: Annotated[ReadOptions | None, Parameter(name="*", negative="", group="Reading the file")] = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Put a recording in the place of all that its signals' history holds in a time range.

    The file is read as `headrace replay` reads it. If the command is cut short, run it again.

    Parameters
    ----------
    entity
        The twin's id.
    file
        The recording.
    since
        RFC 3339, Unix milliseconds, or such as now-1h. By default the file's first time.
    to
        The same, and not included. By default just after the file's last time.
    dataset
        A datasetId. By default the plain series.
    """
    from headrace.cli.recordings.options import RecordingError
    from headrace.cli.recordings.recording import Recording
    from headrace.sources.signal_updates import timestamp

    try:
        recording = Recording(file, reading or ReadOptions())
        samples = [(row.time_us, *sample) for row in recording.rows() for sample in row.samples]
    except RecordingError as error:
        fail(f"{file}: {error}", EXIT_BAD_INPUT)
    if not samples:
        fail(f"{file} has no samples; use `headrace twins delete-range`", EXIT_BAD_INPUT)
    samples.sort(key=lambda sample: sample[0])
    signals = list(dict.fromkeys(sample[1] for sample in samples))
    for text in recording.notes:
        note(text)
    parts = list(_in_parts(samples))
    edges = [since or timestamp(samples[0][0]), *(timestamp(part[0][0]) for part in parts[1:])]
    edges.append(to or timestamp(samples[-1][0] + 1))
    if not yes:
        confirm(printable(f"Replace {', '.join(signals)} of {entity}, from {edges[0]} to {edges[-1]}?"))
    client, total = ApiClient(server), {"deleted": 0, "written": 0}

    def body(index: int) -> dict[str, Any]:
        by_signal: dict[str, list[dict[str, Any]]] = {signal: [] for signal in signals}
        for time_us, signal, value, quality in parts[index]:
            by_signal[signal].append({"time": timestamp(time_us), "value": value, "quality": quality})
        series = [
            {"attribute": name, "datasetId": dataset, "samples": own} for name, own in by_signal.items()
        ]
        return {"entity": entity, "from": edges[index], "to": edges[index + 1], "series": series}

    # The server may refuse the first or the last part for its edge of the range, so those are tried first.
    for index in sorted({0, len(parts) - 1}) if len(parts) > 1 else ():
        client.call("PUT", "/twins/history", body(index) | {"dryRun": True})
    for index in range(len(parts)):
        answer = client.call("PUT", "/twins/history", body(index))
        total = {name: count + answer[name] for name, count in total.items()}
    if server.json:
        return print_json(total)
    return print(f"Samples deleted: {total['deleted']:,}. Written: {total['written']:,}.")


def recompute(
    *entity: str,
    route: str,
    attribute: Annotated[list[str], Parameter(name=["--attribute", "-a"], negative="")],
    start: Start,
    to: End,
    type: str = "",
    topic: str = "",
    payload: Literal["signalUpdate", "flat"] = "signalUpdate",
    time_member: str = "",
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Run a range of history through a route again, and replace what the route derived from it.

    Parameters
    ----------
    entity
        The ids of the twins that hold the route's input.
    route
        The route's id.
    attribute
        An attribute or a signal's id that is its input. Repeat it for more.
    type
        Instead of ids: every twin of this type.
    topic
        The topic of the messages, with {device} and {signal}. By default a replay's.
    payload
        With flat, a message is one JSON object for each twin and time.
    time_member
        The member of a flat payload that holds the time.
    dry_run
        Say what would be written, and change nothing.
    """
    body = {"route": route, "entity": entity, "type": type, "attribute": attribute, "from": start, "to": to}
    options = {"topic": topic, "payload": payload, "timeMember": time_member, "dryRun": dry_run}
    answer = ApiClient(server, timeout_s=None).post("/twins/history/recompute", body | options)
    if server.json:
        return print_json(answer)
    for each in answer["series"]:
        print(printable(f"{each['entity']} {each['attribute']}"))
    if answer["failed"]:
        note(f"Messages that failed: {answer['failed']:,}, the first at {answer['firstFailure']}")
    outcome = "To be written: {written:,}." if dry_run else "Replaced: {replaced:,}. Written: {written:,}."
    return print(f"Samples read: {answer['read']:,}.", outcome.format(**answer))


def apply_retention(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Apply the retention rules now, in every namespace."""
    answer = ApiClient(replace(server, namespace=None), timeout_s=None).post("/twins/history/retention")
    if server.json:
        return print_json(answer)
    return print(f"Samples rolled up: {answer['rolledUp']:,}. Dropped: {answer['dropped']:,}.")


def _in_parts(samples: list[_Sample]) -> Iterator[list[_Sample]]:
    """Samples that share a time stay together."""
    part: list[_Sample] = []
    for sample in samples:
        if len(part) >= _SAMPLES_PER_REQUEST and sample[0] != part[-1][0]:
            yield part
            part = []
        part.append(sample)
    yield part
