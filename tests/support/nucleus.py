"""The IPC side of a Greengrass nucleus: an event-stream server on a Unix socket, with a bus and a config."""

import base64
import contextlib
import json
import shutil
import socket
import socketserver
import struct
import tempfile
import threading
import zlib

from paho.mqtt.client import topic_matches_sub

TOKEN = "0123456789ABCDEF"
MESSAGE, ERROR, CONNECT, CONNECT_ACK = 0, 1, 4, 5
ACCEPTED, TERMINATE = 1, 2
INT32, STRING = 4, 7
LITE_FRAME_BYTES_MAX = 10_000


def frame(headers, payload):
    block = b""
    for name, value in headers.items():
        block += bytes([len(name)]) + name.encode()
        if isinstance(value, int):
            block += struct.pack(">Bi", INT32, value)
        else:
            block += struct.pack(">BH", STRING, len(value)) + value.encode()
    prelude = struct.pack(">II", 16 + len(block) + len(payload), len(block))
    data = prelude + struct.pack(">I", zlib.crc32(prelude)) + block + payload
    return data + struct.pack(">I", zlib.crc32(data))


def parse_headers(block):
    headers = {}
    while block:
        name, kind, block = block[1 : 1 + block[0]].decode(), block[1 + block[0]], block[2 + block[0] :]
        if kind == INT32:
            headers[name], block = int.from_bytes(block[:4]), block[4:]
        else:
            end = 2 + int.from_bytes(block[:2])
            headers[name], block = block[2:end].decode(), block[end:]
    return headers


class Session(socketserver.StreamRequestHandler):
    def handle(self):
        nucleus, self.streams = self.server.nucleus, {}
        with nucleus.lock:
            nucleus.sessions.append(self)
        try:
            with contextlib.suppress(OSError):
                while len(prelude := self.rfile.read(12)) == 12:
                    size, headers_size, _ = struct.unpack(">III", prelude)
                    data = self.rfile.read(size - 12)
                    if len(data) < size - 12 or (nucleus.is_lite and size > LITE_FRAME_BYTES_MAX):
                        return
                    with nucleus.lock:
                        nucleus.take(self, parse_headers(data[:headers_size]), data[headers_size:-4])
        finally:
            with nucleus.lock:
                nucleus.sessions.remove(self)

    def send(self, stream, kind, flags, shape=None, body=None):
        headers = {":message-type": kind, ":message-flags": flags, ":stream-id": stream}
        if shape:
            headers |= {":content-type": "application/json", "service-model-type": f"aws.greengrass#{shape}"}
        if flags & TERMINATE:
            self.streams.pop(stream, None)
        with contextlib.suppress(OSError):
            self.request.sendall(frame(headers, json.dumps(body or {}).encode()))


class Nucleus:
    """With `is_lite`, it leaves answered streams open and hangs up on a large frame, like nucleus lite."""

    def __init__(self, config=None, is_lite=False):
        self.configs = {(None, "ComponentConfig"): config}
        self.is_lite = is_lite
        self.errors = {}  # by topic or filter
        self.local, self.iot_core, self.failed, self.sessions = [], [], [], []
        self.lock = threading.RLock()
        self._folder = tempfile.mkdtemp()  # pytest's folders are too long for a socket's path
        path = f"{self._folder}/ipc"
        self.env = {"AWS_GG_NUCLEUS_DOMAIN_SOCKET_FILEPATH_FOR_COMPONENT": path, "SVCUID": TOKEN}
        self.env["AWS_IOT_THING_NAME"] = "gw"
        self._server = socketserver.ThreadingUnixStreamServer(path, Session)
        self._server.nucleus, self._server.daemon_threads = self, True

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()
        shutil.rmtree(self._folder)

    def hang_up(self):
        with self.lock:
            for session in self.sessions:
                session.streams.clear()
                with contextlib.suppress(OSError):
                    session.request.shutdown(socket.SHUT_RDWR)

    def streams(self, operation):
        with self.lock:
            return [
                (session, stream, request)
                for session in self.sessions
                for stream, (name, request) in session.streams.items()
                if name == operation
            ]

    def filters(self):
        return {request["topic"] for _, _, request in self.streams("SubscribeToTopic")}

    def publish(self, topic, payload):
        """Bytes go as a binary message, and anything else as a JSON message."""
        kind = "binaryMessage" if isinstance(payload, bytes) else "jsonMessage"
        message = base64.b64encode(payload).decode() if isinstance(payload, bytes) else payload
        event = {kind: {"message": message, "context": {"topic": topic}}}
        with self.lock:
            for session, stream, request in self.streams("SubscribeToTopic"):
                if topic_matches_sub(request["topic"], topic):
                    session.send(stream, MESSAGE, 0, "SubscriptionResponseMessage", event)

    def deploy(self, config):
        with self.lock:
            self.configs[None, "ComponentConfig"] = config
            event = {"configurationUpdateEvent": {"componentName": "us", "keyPath": ["ComponentConfig"]}}
            for session, stream, _ in self.streams("SubscribeToConfigurationUpdate"):
                session.send(stream, MESSAGE, 0, "ConfigurationUpdateEvents", event)

    def take(self, session, headers, payload):
        stream = headers[":stream-id"]
        if headers[":message-type"] == CONNECT:
            session.send(0, CONNECT_ACK, ACCEPTED if json.loads(payload)["authToken"] == TOKEN else 0)
        elif headers[":message-flags"] & TERMINATE:
            session.streams.pop(stream, None)
        else:
            self._answer(session, stream, headers["operation"].partition("#")[2], json.loads(payload))

    def _answer(self, session, stream, operation, request):
        topic, response = request.get("topic") or request.get("topicName"), {}
        error = self.errors.get(topic)
        if operation == "GetConfiguration":
            response = {"value": self.configs.get((request.get("componentName"), *request["keyPath"]))}
            error = None if response["value"] else "ResourceNotFoundError"
        if error:
            self.failed.append(topic)
            session.send(stream, ERROR, TERMINATE, error, {"message": "as the test wants"})
            return
        if operation == "PublishToTopic":
            payload = base64.b64decode(request["publishMessage"]["binaryMessage"]["message"])
            self.local.append((topic, payload))
            self.publish(topic, payload)
        elif operation == "PublishToIoTCore":
            self.iot_core.append((topic, base64.b64decode(request["payload"]), request["qos"]))
        session.streams[stream] = operation, request
        stays_open = self.is_lite or operation.startswith("Subscribe")
        session.send(stream, MESSAGE, 0 if stays_open else TERMINATE, f"{operation}Response", response)
