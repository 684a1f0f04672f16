"""MQTT and STOMP over WebSocket, on the HTTP port."""

import paho.mqtt.client as paho
import pytest
import stomp
from websockets.sync.client import connect

from tests.support.mqtt import paho_client
from tests.support.stomp import StompClient, stomp_client

BODY = bytes(range(256)) * 1000


@pytest.mark.parametrize("path", ["/mqtt", "/ws"])
@pytest.mark.parametrize("protocol", [paho.MQTTv311, paho.MQTTv5])
def test_mqtt_reaches_tcp_and_back(server, protocol, path):
    options = {"transport": "websockets", "protocol": protocol}
    with (
        paho_client(server.http_port, prepare=lambda client: client.ws_set_options(path), **options) as web,
        paho_client(server.mqtt_port) as tcp,
    ):
        for sender, receiver, topic in [(web, tcp, "up"), (tcp, web, "down")]:
            receiver.listen(topic, 2)
            sender.say(topic, BODY, 2)
            assert receiver.next().payload == BODY


def test_stomp_client_reaches_tcp_and_back(server):
    connection = stomp.WSConnection([("127.0.0.1", server.http_port)], ws_path="/ws", auto_decode=False)
    web = StompClient(connection)
    connection.set_listener("test", web)
    connection.connect()
    web.answer()
    with stomp_client(server.stomp_port) as tcp:
        for sender, receiver, topic in [(web, tcp, "/topic/up"), (tcp, web, "/topic/down")]:
            receiver.listen(topic)
            sender.send(topic, "21.5")
            assert receiver.next().body == b"21.5"
    connection.disconnect()


def test_stomp_as_a_browser_speaks_it(server):
    """Text is answered with text, unless a body is not UTF-8."""
    with connect(f"ws://127.0.0.1:{server.http_port}/stomp", subprotocols=["v12.stomp"], proxy=None) as web:
        web.send("CONNECT\naccept-version:1.2\n\n\0")
        assert web.recv(20).startswith("CONNECTED\n")
        web.send("SUBSCRIBE\nid:s\ndestination:/topic/web\n\n\0SEND\ndestin")
        web.send("ation:/topic/web\n\né\0")
        assert web.recv(20).endswith("\n\né\0")
        with stomp_client(server.stomp_port) as tcp:
            tcp.send("/topic/web", b"\xff")
        assert web.recv(20).endswith(b"\n\n\xff\0")
