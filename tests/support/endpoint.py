"""An HTTP server on loopback that plays a subscriber or a context source, and records what it is sent."""

import json
import queue
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.ports import reserve_port
from tests.support.tenant import done


@dataclass
class Received:
    method: str
    path: str
    params: dict
    headers: Message
    body: object


class Endpoint(ThreadingHTTPServer):
    """`answer` is a status, or `(status, body[, headers])`, or a function from the request to either.

    While `open` is clear, requests are recorded and left unanswered.
    """

    request_queue_size = 256

    def __init__(self, answer=200):
        # Never released: a server that outlives this may go on notifying it.
        super().__init__(("127.0.0.1", reserve_port()), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.requests = queue.Queue()
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def next(self):
        return self.requests.get(timeout=30)

    def entities(self, count=1):
        """The next `count` that are notified, however they are grouped."""
        found = []
        while len(found) < count:
            found += self.next().body["data"]
        assert len(found) == count, found
        return found

    def entity(self):
        return self.entities()[0]


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, json.loads(data or "null")
        )
        answer = self.server.answer(request) if callable(self.server.answer) else self.server.answer
        self.server.requests.put(request)
        self.server.open.wait()
        status, body, headers = (answer, b"", {}) if isinstance(answer, int) else (*answer, {})[:3]
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (
                {"Content-Type": "application/json", "Content-Length": len(data)} | headers
            ).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


@pytest.fixture
def dead_url():
    """Its port is held and never listened on, so connections are refused."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def subscription(uri, notification=None, endpoint=None, **members):
    notification = {"endpoint": {"uri": uri, **(endpoint or {})}, **(notification or {})}
    return {"type": "Subscription", "entities": [{"type": "Pump"}], "notification": notification, **members}


def subscribe(client, uri, notification=None, endpoint=None, at="/subscriptions", **members):
    """Returns its path."""
    return created(client.post(at, json=subscription(uri, notification, endpoint, **members)))


def registration(url, attributes=None, entity=None, **members):
    information = {"entities": [{"type": "Pump", **(entity or {})}]}
    information |= {"propertyNames": attributes} if attributes else {}
    return {"type": "ContextSourceRegistration", "endpoint": url, "information": [information], **members}


def register(client, url, attributes=None, entity=None, **members):
    """Returns its path."""
    return created(
        client.post("/csourceRegistrations", json=registration(url, attributes, entity, **members))
    )


def created(response):
    return done(response, 201).headers["Location"].removeprefix("/ngsi-ld/v1")


def pairs(**values):
    return [{"key": key.replace("_", "-"), "value": value} for key, value in values.items()]
