"""Bytes from a stranger, into a whole session of each wire. A session raises only for a bug of ours."""

import asyncio
import struct

from headrace.wires.amqp.config import AmqpConfig
from headrace.wires.amqp.decode_cache import DecodeCache
from headrace.wires.amqp.fields import long_bytes, short_text, table
from headrace.wires.amqp.session import AmqpSession
from headrace.wires.http.config import HttpConfig
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Response, percent_decoded
from headrace.wires.http.parser import RequestParser
from headrace.wires.http.router import HttpRouter
from headrace.wires.http.service import HttpService
from headrace.wires.http.session import HttpSession
from headrace.wires.link import Link
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.connection import MqttConnection
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import (
    Ack,
    Connect,
    Publish,
    SimplePacket,
    Subscribe,
    TopicFilter,
    Unsubscribe,
)
from headrace.wires.mqtt.service import MqttService
from headrace.wires.stomp.config import StompConfig
from headrace.wires.stomp.session import StompSession
from tests.support.broker import Rig
from tests.support.logins import OpenLogins


class _Socket:
    def write(self, data):
        assert isinstance(data, bytes)

    def close(self):
        pass

    abort = pause_reading = resume_reading = close


def _reads(data):
    """The first byte chooses how the rest is cut into reads."""
    size = data[0] if data and data[0] else len(data) + 1
    return [data[at : at + size] for at in range(1, len(data), size)]


def _converse(new_session, data):
    rig = Rig()
    link = Link(rig.gate, _Socket())
    session = new_session(link, rig.broker)
    link.on_drained = session.drained
    for read in _reads(data):
        if link.closing:
            break
        session.receive(read)
        rig.turn()
    rig.turn(1500)
    session.describe()
    link.lost()
    session.closed()
    rig.turn(1500)
    rig.crash()  # what it stored can be read back
    MqttService(MqttConfig(), rig.broker, OpenLogins()).start()
    rig.store.db.close()


def mqtt(data):
    _converse(
        lambda link, broker: MqttConnection(link, MqttService(MqttConfig(), broker, OpenLogins())), data
    )


def amqp(data):
    _converse(lambda link, broker: AmqpSession(link, AmqpConfig(), broker, OpenLogins(), DecodeCache()), data)


def stomp(data):
    _converse(lambda link, broker: StompSession(link, StompConfig(), broker, OpenLogins()), data)


def http(data):
    parser = RequestParser(HttpConfig(url_bytes_max=300, header_bytes_max=600, body_bytes_max=600))
    for read in _reads(data):
        if not parser.ended:
            parser.feed(read)
    for parsed in parser.ready:
        request = parsed.request
        assert parsed.error is not None or len(request.body) <= 600
        assert not any("\n" in value or "\r" in value for value in request.headers.values())
        try:
            request.query_pairs(), percent_decoded(request.raw_path)
        except HttpError as error:
            assert error.status == 400


def http_session(data):
    async def echo(request):
        return Response(200, request.body + repr(request.query_pairs()).encode())

    def new_session(link, broker):
        router, inner = HttpRouter(), MqttService(MqttConfig(), broker, OpenLogins())
        for method in ("GET", "POST", "PUT"):
            router.add(method, "/p", echo)
        service = HttpService(HttpConfig(body_bytes_max=2000), router, broker.runtime.gate)
        service.websocket("/ws", ["mqtt"], lambda link, _: MqttConnection(link, inner))
        service.websocket(
            "/ws", ["v12.stomp"], lambda link, _: StompSession(link, StompConfig(), broker, OpenLogins())
        )
        services.append(service)
        return HttpSession(link, service)

    async def converse():
        _converse(new_session, data)
        await services[0].close()

    services = []
    asyncio.run(converse())
    assert 500 not in services[0].responses
    return services[0].responses


def _mqtt_talk(version, *filters, **properties):
    properties = properties if version == codes.V5 else {}
    hello = Connect(version, "c", False, 10, "user", b"secret", will=Publish("gone", b"bye", 1))
    hello.properties = {"session_expiry_s": 60} if version == codes.V5 else {}
    packets = [
        hello,
        Subscribe(1, [TopicFilter(text, 2) for text in filters], {"user": [("x-max-length", "2")]}),
        Publish("a/b", b"one", 1, True, properties, 1),
        Publish("$delayed/1/a/c", b"two", 2, False, {}, 2),
        Publish("$reply/q", b"three"),
        Ack(codes.PUBREL, 2),
        Ack(codes.PUBACK, 1),
        Unsubscribe(3, list(filters[:1])),
        SimplePacket(codes.PINGREQ),
        SimplePacket(codes.DISCONNECT),
    ]
    return b"\x00" + b"".join(encode(packet, version) for packet in packets)


MQTT_SEEDS = [
    _mqtt_talk(codes.V311, "a/#", "+/b"),
    _mqtt_talk(codes.V5, "$share/g/a/+", "#", topic_alias=1, response_topic="r"),
    _mqtt_talk(
        codes.V5,
        "$queue/q/a/#",
        "$stream/s/a/#",
        user=[("producer-id", "p"), ("producer-seq", "1"), ("x-delay", "5"), ("priority", "3")],
    ),
]


def _frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def _method(channel, class_id, method_id, *arguments):
    return _frame(1, channel, struct.pack(">HH", class_id, method_id) + b"".join(arguments))


def _amqp_talk(arguments, mode):
    none, q, x, key = b"\0\0", short_text("q"), short_text("x"), short_text("a.b")
    headers = table({"CC": ["q"], "x-delay": 0, "n": {"f": 1.5, "b": True}})
    content = struct.pack(">HHQH", 60, 0, 2, 0x3B00) + headers + b"\2\3" + q + short_text("900")
    publish = _method(1, 60, 40, none, x, key, b"\1") + _frame(2, 1, content) + _frame(3, 1, b"hi")
    return b"".join(
        [
            b"\x20AMQP\0\0\x09\x01",
            _method(0, 10, 11, table({}), short_text("PLAIN"), long_bytes(b"\0u\0p"), short_text("en_US")),
            _method(0, 10, 31, struct.pack(">HIH", 10, 4096, 1)),
            _method(0, 10, 40, short_text("/"), b"\0\0"),
            _method(1, 20, 10, b"\0"),
            mode,
            _method(1, 40, 10, none, x, short_text("topic"), b"\2", table({})),
            _method(1, 50, 10, none, q, b"\2", table(arguments)),
            _method(1, 50, 20, none, q, x, short_text("a.#"), b"\0", table({})),
            _method(1, 60, 10, struct.pack(">IHB", 0, 5, 0)),
            _method(1, 60, 20, none, q, short_text("c"), b"\0", table({})),
            publish * 2,
            _method(1, 90, 20) if mode == _method(1, 90, 10) else b"",
            _method(1, 60, 120, struct.pack(">QB", 1, 0)),
            _method(1, 60, 70, none, q, b"\0"),
            _method(1, 50, 30, none, q, b"\0"),
            _method(1, 20, 40, b"\0\0\0\0\0\0\0"),
        ]
    )


AMQP_SEEDS = [
    _amqp_talk({"x-max-priority": 5, "x-dead-letter-exchange": "amq.topic"}, _method(1, 85, 10, b"\0")),
    _amqp_talk({"x-message-ttl": 100, "x-max-length": 1}, _method(1, 90, 10)),
    _amqp_talk({"x-queue-type": "stream", "x-max-age": "1h"}, b""),
]

STOMP_SEEDS = [
    b"\0CONNECT\naccept-version:" + version + b"\nhost:/\nheart-beat:500,500\n\n\0"
    b"SUBSCRIBE\nid:1\ndestination:" + place + b"\nack:client\nprefetch-count:2\nx-max-length:9\n\n\0"
    b"BEGIN\ntransaction:t\n\n\0"
    b"SEND\ndestination:" + place + b"\ntransaction:t\ncontent-length:2\na\\cb:c\\n\nreceipt:r\n\nhi\0\n"
    b"COMMIT\ntransaction:t\n\n\0"
    b"SEND\r\ndestination:" + place + b"\r\nreply-to:/temp-queue/r\r\npriority:3\r\nexpiration:50\r\n\r\nx\0"
    b"UNSUBSCRIBE\nid:1\n\n\0NACK\nid:1\n\n\0DISCONNECT\nreceipt:2\n\n\0"
    for version, place in (
        (b"1.2", b"/queue/q"),
        (b"1.1", b"/topic/a.b"),
        (b"1.0", b"/exchange/amq.direct/k"),
    )
]

HTTP_SEEDS = [
    b"\0GET /a/%C3%A9?q=1+2&r=%3D HTTP/1.1\r\nHost: h\r\nAccept: a\r\nAccept: b\r\n\r\n" * 2,
    b"\0POST /p HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}",
    b"\7PUT http://h/p HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nT: 1\r\n\r\n",
    b"\0GET /ws HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x82\x80abcd",
]


def _tunnelled(subprotocol, opcode, talk):
    """In two fragments with a ping between, under a mask of zeros so that mutations reach the inner wire."""

    def frame(first, payload):
        size = bytes([0x80 | len(payload)]) if len(payload) < 126 else struct.pack(">BH", 0xFE, len(payload))
        return bytes([first]) + size + bytes(4) + payload

    return (
        b"\x30GET /ws HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        b"Sec-WebSocket-Protocol: %b\r\n\r\n"
        % subprotocol
        + frame(opcode, talk[1:20])
        + frame(0x89, b"ping")
        + frame(0x80, talk[20:])
        + frame(0x88, b"\x03\xe8")
    )


HTTP_SESSION_SEEDS = [
    *HTTP_SEEDS,
    _tunnelled(b"mqtt", 2, MQTT_SEEDS[1]),
    _tunnelled(b"v12.stomp", 1, STOMP_SEEDS[0]),
]
