"""An MQTT 5 client on a blocking socket, for tests that look at reason codes and closed connections."""

import socket
from contextlib import suppress

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Connect, Publish, Subscribe, TopicFilter


class PlainMqtt:
    def __init__(self, port, user=None, password=None, client_id="", *, tls=None, wait=True, **options):
        """`options` are `will`, `clean_start` and the properties of the CONNECT."""
        self.socket = socket.create_connection(("127.0.0.1", port), 60)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._decoder = PacketDecoder(codes.V5)
        self._packets = []
        secret = None if password is None else password.encode()
        hello = Connect(codes.V5, client_id, options.pop("clean_start", True), 0, user, secret)
        hello.will, hello.properties = options.pop("will", None), options
        self.send(hello)
        self.code = self.next().code if wait else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, packet):
        self.socket.sendall(encode(packet, codes.V5))

    def next(self):
        """The next packet, or None once the server has closed the connection."""
        while not self._packets:
            data = b""
            with suppress(ConnectionError):
                data = self.socket.recv(1 << 16)
            if not data:
                return None
            self._packets += self._decoder.feed(data)
        return self._packets.pop(0)

    def publish(self, topic, payload=b"x", retain=False, **properties):
        self.send(Publish(topic, payload, 1, retain, properties, 1))
        return self._answer().code

    def subscribe(self, text, **user_properties):
        properties = {"user": list(user_properties.items())} if user_properties else {}
        self.send(Subscribe(1, [TopicFilter(text, 0)], properties))
        return self._answer().codes[0]

    def _answer(self):
        deliveries = []
        while isinstance(packet := self.next(), Publish):
            deliveries.append(packet)
        self._packets[:0] = deliveries
        return packet
