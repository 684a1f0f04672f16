"""InfluxDB's write endpoints, of versions 1 and 2, so that its clients and Telegraf can write here.

A body is parsed a slice at a time. Each slice is published as one message for each measurement, with its
decoded points attached, so no route parses it again. Like any answer, the 204 waits for the commit.
"""

import asyncio
import gzip
import io
import re
import zlib
from functools import partial
from typing import Final

import msgspec

from headrace.api.management.framework import ManagementCall
from headrace.api.management.messages import namespace_of
from headrace.api.publish import client_topic, publish
from headrace.broker.broker import Broker
from headrace.broker.message import Message
from headrace.routes.formats import line_protocol
from headrace.routes.formats.decoding import offer
from headrace.routes.formats.line_protocol import LinePoint, LineReader
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter
from headrace.wires.product import PRODUCT

DATABASE_CHARS_MAX: Final = 256

_SLICE_CHARS: Final = 24 << 10  # a few milliseconds of work, from parsing to writing the twins
_UNITS_NS: Final = {
    **dict.fromkeys(["", "n", "ns"], 1),
    **dict.fromkeys(["u", "us", "µ"], 1000),
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_NOT_IN_LEVELS: Final = re.compile(r"[/+#%\x00]")
_CREATE_DATABASE: Final = re.compile(r"\s*create\s+database\b", re.IGNORECASE)
_ERROR_CODES: Final = {
    400: "invalid",
    401: "unauthorized",
    403: "forbidden",
    404: "not found",
    405: "method not allowed",
    413: "request too large",
    415: "unsupported media type",
    429: "too many requests",
    503: "unavailable",
}
_VERSION: Final = "1.8.10"  # the release whose endpoints these are; clients choose their API by it


def add_influx(router: HttpRouter, broker: Broker, body_bytes_max: int) -> None:
    writes = _Writes(broker, body_bytes_max)
    router.add("POST", "/write", writes.to_database)
    router.add("POST", "/api/v2/write", writes.to_bucket)
    router.add("GET", "/ping", _ping)
    router.add("GET", "/health", _health)
    for method in ("GET", "POST"):
        router.add(method, "/query", _query)
    for prefix in ("/write", "/query", "/api/v2/"):
        router.render_errors(prefix, _refusal)


class _Writes:
    def __init__(self, broker: Broker, body_bytes_max: int) -> None:
        self._broker = broker
        self._clock = broker.runtime.clock
        self._body_bytes_max = body_bytes_max
        self._turn = asyncio.Lock()  # one slice in a turn of the loop, however many clients write

    async def to_database(self, request: Request) -> Response:
        return await self._write(request, f"{_name(request, 'db')}/{request.query.get('rp', '')}")

    async def to_bucket(self, request: Request) -> Response:
        return await self._write(request, _name(request, "bucket"))

    async def _write(self, request: Request, bucket: str) -> Response:
        """As in InfluxDB 1, the valid lines are accepted even if others are refused."""
        call = ManagementCall(request, request.query.get("namespace", request.namespace))
        root = client_topic(call, f"influx/{_level(bucket.removesuffix('/autogen').removesuffix('/'))}")
        precision = request.query.get("precision", "")
        if precision not in _UNITS_NS:
            raise HttpError(400, f"the precision {precision[:20]!r} is not ns, us, ms, s, m or h")
        reader = LineReader(await self._text(request), _UNITS_NS[precision])
        received_ms, taken = self._clock.now_ms(), 0
        forbidden: HttpError | None = None
        unrouted_topic, unrouted = "", 0
        while not reader.is_done():
            async with self._turn:
                await asyncio.sleep(0)
            for measurement, points in _by_measurement(reader.read(_SLICE_CHARS)).items():
                topic = f"{root}/{_level(measurement)}"
                try:
                    if await self._publish(call, topic, points, received_ms):
                        taken += len(points)
                    else:
                        unrouted_topic, unrouted = unrouted_topic or topic, unrouted + len(points)
                except HttpError as error:
                    if error.status != 403:
                        raise
                    forbidden = error
        partly = f"partial write of {taken} points: " if taken else ""
        if forbidden is not None:
            raise HttpError(403, partly + forbidden.detail)
        faults = reader.faults
        if unrouted:  # to these clients a 204 means that the points are stored
            faults = [
                *faults,
                f"nothing takes the points on {unrouted_topic!r}: add a route with `decode: influx`",
            ]
        if faults:
            status = 400 if taken or reader.faults else 404
            raise HttpError(status, f"{partly}{'; '.join(faults)} dropped={reader.fault_count + unrouted}")
        return Response(204, headers={"X-Influxdb-Version": _VERSION})

    async def _text(self, request: Request) -> str:
        coding, body = request.headers.get("content-encoding", "identity").lower(), request.body
        if coding == "gzip":
            body = await asyncio.to_thread(_unzipped, body, self._body_bytes_max)
        elif coding != "identity":
            raise HttpError(415, f"the Content-Encoding {coding[:20]!r} is not gzip")
        # Bytes that are not UTF-8 are escaped, so that only their lines are refused.
        return body.decode("utf-8-sig", errors="surrogateescape")

    async def _publish(
        self, call: ManagementCall, topic: str, points: list[LinePoint], received_ms: int
    ) -> bool:
        """Whether a route, a queue or a subscriber took them."""
        namespace = namespace_of(self._broker, call)
        payload = "\n".join([point.line for point in points]).encode()
        message = Message(topic, payload, received_ms, 1)
        item = line_protocol.item_of(topic, received_ms, payload, points)
        offer(message, item, line_protocol.decode)
        namespace.runtime.gate.last(partial(_forget_decoding, message))  # once the routes have run
        published = await publish(call, namespace, namespace.topics, message)
        return published.outcome != "unrouted"


def _forget_decoding(message: Message) -> None:
    """The decoded points are many times the payload's size, and a queue may keep the message for long."""
    message.decoded = None


def _name(request: Request, parameter: str) -> str:
    name = request.query.get(parameter, "")
    if not 0 < len(name) + len(request.query.get("rp", "")) <= DATABASE_CHARS_MAX or not name:
        raise HttpError(
            400, f"the parameter {parameter} is required, with up to {DATABASE_CHARS_MAX} characters"
        )
    return name


def _level(name: str) -> str:
    return _NOT_IN_LEVELS.sub(lambda found: f"%{ord(found[0]):02X}", name)


def _by_measurement(points: list[LinePoint]) -> dict[str, list[LinePoint]]:
    groups: dict[str, list[LinePoint]] = {}
    for point in points:
        groups.setdefault(point.series.measurement, []).append(point)
    return groups


def _unzipped(body: bytes, bytes_max: int) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(bytes_max + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HttpError(400, f"the body is not gzip: {error}") from None
    if len(data) > bytes_max:
        raise HttpError(413, f"a body may have {bytes_max} bytes once unzipped; see http.bodyBytesMax")
    return data


async def _ping(request: Request) -> Response:
    if request.query.get("verbose", "false") not in ("false", "0"):
        return _json(200, {"version": _VERSION})
    return Response(204, headers={"X-Influxdb-Version": _VERSION, "X-Influxdb-Build": PRODUCT})


async def _health(request: Request) -> Response:
    return _json(200, {"name": PRODUCT, "message": "ready for writes", "status": "pass", "checks": []})


async def _query(request: Request) -> Response:
    """Telegraf creates its database as it starts. Here a database is only a level of a topic."""
    form = Request("POST", "?" + request.body[:4096].decode(errors="replace")).query
    if not _CREATE_DATABASE.match(request.query.get("q") or form.get("q", "")):
        raise HttpError(400, "InfluxQL is not served; read history from /api/v1/twins/history")
    return _json(200, {"results": [{"statement_id": 0}]})


def _refusal(request: Request, error: HttpError) -> Response:
    """Version 1's clients read `error`, and version 2's `code` and `message`."""
    code = _ERROR_CODES.get(error.status, "internal error")
    return _json(error.status, {"error": error.detail, "code": code, "message": error.detail})


def _json(status: int, document: object) -> Response:
    headers = {"Content-Type": "application/json", "X-Influxdb-Version": _VERSION}
    return Response(status, msgspec.json.encode(document), headers)
