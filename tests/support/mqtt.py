"""MQTT clients for tests: scripted ones on a manual clock with no sockets, and paho for a real server."""

import queue
from contextlib import contextmanager

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from headrace.wires.link import Link
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.connection import MqttConnection
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Ack, Connect, Publish, Subscribe, TopicFilter
from headrace.wires.mqtt.service import MqttService
from tests.support.broker import Rig
from tests.support.logins import OpenLogins


class MqttRig(Rig):
    def __init__(self, logins=None, broker=None, commit_ms=0, **settings):
        self._mqtt = MqttConfig(**settings), logins or OpenLogins()
        super().__init__(broker, commit_ms=commit_ms)
        self._serve()

    def crash(self, down_ms=0):
        super().crash(down_ms)
        self._serve()

    def connect(self, client_id="", version=codes.V5, *, lasting=False, user=None, will=None, **options):
        """`options` are `clean_start`, `keep_alive_s`, `bridge` and the properties of the CONNECT."""
        hello = Connect(version, client_id, options.pop("clean_start", not lasting), user=user, will=will)
        hello.keep_alive_s, hello.bridge = options.pop("keep_alive_s", 0), options.pop("bridge", False)
        hello.properties = ({"session_expiry_s": 3600} if lasting else {}) | options
        peer = Peer(self, version)
        peer.send(hello)
        peer.connack = peer.inbox.pop(0) if peer.inbox else None
        return peer

    def _serve(self):
        self.service = MqttService(self._mqtt[0], self.broker, self._mqtt[1])
        self.service.start()
        self.turn()


class Peer:
    """A scripted client, and the socket that the server writes to."""

    def __init__(self, rig, version=codes.V5):
        self.rig = rig
        self.version = version
        self.inbox = []
        self.is_closed = False
        self.is_paused = False
        self.link = Link(rig.gate, self)
        self.connection = MqttConnection(self.link, rig.service)
        self.link.on_drained = self.connection.drained
        self._decoder = PacketDecoder(version)
        self._packet_id = 0

    def send(self, *packets):
        data = [each if isinstance(each, bytes) else encode(each, self.version) for each in packets]
        self.connection.receive(b"".join(data))
        self.rig.turn()

    def take(self):
        packets, self.inbox = self.inbox, []
        return packets

    def payloads(self):
        return [packet.payload for packet in self.take()]

    def subscribe(self, text, qos=1, *, identifier=None, user=None, **options):
        """Returns the SUBACK's code, and keeps its reason. Retained messages stay in the inbox."""
        properties = {"subscription_ids": [identifier]} if identifier else {}
        properties |= {"user": list(user.items())} if user else {}
        earlier = len(self.inbox)
        self.send(Subscribe(1, [TopicFilter(text, qos, **options)], properties))
        answer = self.inbox.pop(earlier)
        self.reason = answer.properties.get("reason_string", "")
        return answer.codes[0]

    def publish(self, topic, payload=b"x", qos=1, retain=False, **properties):
        """Returns the answer's code, if there is one, and keeps its reason."""
        self._packet_id = self._packet_id % 65535 + 1
        self.send(Publish(topic, payload, qos, retain, properties, self._packet_id))
        answer = self._take_ack()
        if answer is None:
            return None
        self.reason = answer.properties.get("reason_string", "")
        if answer.kind == codes.PUBREC and answer.code < codes.FAILURE:
            self.send(Ack(codes.PUBREL, self._packet_id))
            assert self._take_ack() == Ack(codes.PUBCOMP, self._packet_id)
        return answer.code

    def ack(self, *messages, code=0):
        self.send(*(Ack(codes.PUBACK if m.qos == 1 else codes.PUBREC, m.packet_id, code) for m in messages))

    def vanish(self):
        self.link.abort()
        self.rig.turn()

    def write(self, data):
        self.inbox += self._decoder.feed(data)

    def close(self):
        self.is_closed = True
        self.rig.clock.call_soon(self.connection.closed)

    abort = close

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        self.is_paused = False

    def _take_ack(self):
        acks = [index for index, packet in enumerate(self.inbox) if isinstance(packet, Ack)]
        return self.inbox.pop(acks[-1]) if acks else None


def mqtt_properties(packet=PacketTypes.PUBLISH, **values):
    """paho's form of them, such as `ContentType="a/b"`."""
    properties = Properties(packet)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


class PahoClient(paho.Client):
    def __init__(self, client_id, **options):
        super().__init__(paho.CallbackAPIVersion.VERSION2, client_id, **options)
        self.messages = queue.Queue()
        self.answers = queue.Queue()
        self.on_message = lambda _client, _data, message: self.messages.put(message)
        self.on_connect = lambda _client, _data, flags, _code, _properties: self.answers.put(flags)
        self.on_subscribe = lambda _client, _data, _id, granted, _properties: self.answers.put(granted)

    def listen(self, text, qos=1, **options):
        self.subscribe(text, qos, **options)
        assert not self.answers.get(timeout=20)[0].is_failure

    def say(self, topic, payload, qos=1, **options):
        sent = self.publish(topic, payload, qos, **options)
        sent.wait_for_publish(20)
        assert sent.is_published()

    def next(self):
        return self.messages.get(timeout=20)


@contextmanager
def paho_client(port, client_id="", prepare=None, **options):
    """A connected paho client. `prepare(client)` runs before it connects."""
    client = PahoClient(client_id, **options)
    client.reconnect_delay_set(0.05, 0.2)
    if prepare is not None:
        prepare(client)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        client.session_present = client.answers.get(timeout=20).session_present
        yield client
    finally:
        client.disconnect()
        client.loop_stop()
