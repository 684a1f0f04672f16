"""`headrace pub` and `sub`."""

import base64
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.output import note, payload_text, print_json, printable

Flag = Annotated[bool, Parameter(negative="")]
Count = Annotated[
    int | None, Parameter(validator=validators.Number(gte=1), help="Stop after this many messages.")
]
Timeout = Annotated[
    float | None,
    Parameter(
        validator=validators.Number(gt=0), help="Stop after these seconds; with 1 if --count was not reached."
    ),
]
Payload = Annotated[str | None, Parameter(allow_leading_hyphen=True, help="By default standard input.")]
PayloadFile = Annotated[Path | None, Parameter(help="Take the payload from this file.")]

_WAIT_S = 10.0


def pub(
    topic: str,
    payload: Payload = None,
    /,
    *,
    file: PayloadFile = None,
    queue: Flag = False,
    exchange: str | None = None,
    retain: Flag = False,
    qos: Literal[0, 1, 2] = 1,
    header: Annotated[list[str] | None, Parameter(negative="")] = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Publish one message, and wait until it is stored.

    Parameters
    ----------
    topic
        In MQTT's spelling.
    queue
        TOPIC is the name of a queue or stream, to put it in directly.
    exchange
        Send it to this exchange. TOPIC is then the routing key.
    retain
        Keep it for later subscribers.
    qos
        The most that MQTT subscribers get it with.
    header
        NAME=VALUE. Repeat it for more.
    """
    headers = dict(_header(each) for each in header or ())
    address = "queue" if queue else "key" if exchange else "topic"
    body = {address: topic, "exchange": exchange or "", "retain": retain, "qos": qos, "headers": headers}
    answer = ApiClient(server).post("/messages", body | given_payload(payload, file))
    if server.json:
        print_json(answer)
    elif answer["outcome"] == "duplicate":
        note("The server already had this producer's sequence number, and dropped the message.")
    elif answer["outcome"] == "unrouted" and not retain:
        note(f"Published, but nothing subscribes to {topic}.")
    for sentence in answer.get("notes", ()):
        note(printable(sentence))
    if answer["outcome"] == "dropped":
        fail("no queue took the message")


def sub(
    topic: Annotated[str, Parameter(help="An MQTT filter.")] = "#",
    /,
    *,
    count: Count = None,
    timeout: Timeout = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Print messages as they come, with protobuf envelopes decoded."""
    client, printed = ApiClient(server), 0
    with client.lease("/taps", {"topic": topic}) as tap:
        note(f"Listening to {topic}. Ctrl-C stops.")
        for messages in polls(client, tap, timeout):
            for message in messages:
                line = f"{printable(message['topic'])}  {payload_text(message['payload'])}"
                print(json.dumps(message) if server.json else line, flush=True)
                printed += 1
                if printed == count:
                    return
        if count is not None:
            fail(f"{printed} of {count} messages came in {timeout:g} s")


def polls(
    client: ApiClient, path: str, timeout_s: float | None, wait_s: float = _WAIT_S
) -> Iterator[list[Any]]:
    """What each poll of a tap or trace brings, until the time is over."""
    deadline, after, missed = time.monotonic() + (timeout_s or float("inf")), 0, 0
    while (left_s := deadline - time.monotonic()) > 0:
        answer = client.get(path, after=after, wait=round(min(left_s, wait_s), 3))
        if answer["missed"] > missed:
            note(f"({answer['missed'] - missed:,} came too fast, and are left out)")
        after, missed = answer["next"], answer["missed"]
        yield answer["items"]


def given_payload(payload: str | None, file: Path | None) -> dict[str, str]:
    if payload is not None and file is not None:
        fail("give either a payload or --file", EXIT_BAD_INPUT)
    if payload is None and file is None and sys.stdin.isatty():
        note("Type the payload, then Ctrl-D.")
    try:
        data = (
            os.fsencode(payload)
            if payload is not None
            else file.read_bytes()
            if file
            else sys.stdin.buffer.read()
        )
    except OSError as error:
        fail(f"cannot read {file}: {error.strerror}", EXIT_BAD_INPUT)
    return {"payload": base64.b64encode(data).decode(), "encoding": "base64"}


def _header(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        fail(f"--header: {text!r} is not NAME=VALUE", EXIT_BAD_INPUT)
    return name, value
