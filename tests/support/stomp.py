"""stomp.py for a real server."""

import itertools
import queue
from contextlib import contextmanager, suppress

import stomp

VERSIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class StompClient(stomp.ConnectionListener):
    """Each request waits for its RECEIPT, or raises `StompRefusal` with the text of the ERROR."""

    def __init__(self, connection):
        self.connection = connection
        self.messages = queue.Queue()
        self.answers = queue.Queue()
        self._numbers = itertools.count()
        self.on_message = self.messages.put
        self.on_connected = self.on_receipt = self.on_error = self.answers.put

    def ask(self, command, body="", **headers):
        """`prefetch_count=1` stands for the header `prefetch-count`."""
        named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        named["receipt"] = f"r{next(self._numbers)}"
        if body:
            named["content-length"] = str(len(body))
        self.connection.send_frame(command, named, body)
        assert self.answer().headers["receipt-id"] == named["receipt"]

    def answer(self):
        frame = self.answers.get(timeout=20)
        if frame.cmd == "ERROR":
            raise StompRefusal(frame.headers["message"])
        return frame

    def send(self, destination, *bodies, **headers):
        for body in bodies:
            self.ask("SEND", body, destination=destination, **headers)

    def listen(self, destination, **headers):
        self.ask("SUBSCRIBE", **{"id": destination, "destination": destination, **headers})

    def settle(self, command, frame, **headers):
        if "ack" in frame.headers:
            self.ask(command, id=frame.headers["ack"], **headers)
        else:
            names = {name: frame.headers[name] for name in ("message-id", "subscription")}
            self.ask(command, **names, **headers)

    def next(self):
        return self.messages.get(timeout=20)

    def bodies(self, count):
        return [self.next().body for _ in range(count)]


class StompRefusal(Exception):
    pass


@contextmanager
def stomp_client(port, version="1.2", login=None, passcode=None, **options):
    connection = VERSIONS[version]([("127.0.0.1", port)], auto_decode=False, **options)
    client = StompClient(connection)
    connection.set_listener("test", client)
    connection.connect(login, passcode)
    try:
        client.connected = client.answer()
        yield client
    finally:
        with suppress(stomp.exception.NotConnectedException, OSError):
            connection.transport.disconnect_socket()
