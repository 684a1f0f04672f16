"""What a CONNECT asks for, and what the server's limits make of it."""

import secrets
from typing import Final

from headrace.access.logins import Credentials
from headrace.broker.errors import AccessRefused
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.addresses import is_bridge_state, resolve
from headrace.wires.mqtt.codes import V5, V311, MqttViolation
from headrace.wires.mqtt.mapping import first_values, message_properties
from headrace.wires.mqtt.own_tools import CLIENT_ID_PREFIX, HTTP_URL, NAMESPACE
from headrace.wires.mqtt.packets import Connect
from headrace.wires.mqtt.properties import MqttProperties
from headrace.wires.mqtt.service import MqttService
from headrace.wires.mqtt.topics import name_fault
from headrace.wires.rights import BrokerRights

_CLIENT_ID_CHARS_MAX: Final = 1024


class Handshake:
    def __init__(self, hello: Connect, service: MqttService, namespace: str) -> None:
        config = service.config
        asked = hello.properties
        if "authentication_method" in asked:  # MQTT-4.12.0-1
            raise MqttViolation(
                codes.BAD_AUTHENTICATION_METHOD, "log in with a user name and password instead"
            )
        self.hello = hello
        self.granted: MqttProperties = {
            "receive_maximum": config.receive_maximum,
            "topic_alias_maximum": config.topic_aliases_max,
            "maximum_packet_size": config.packet_bytes_max,
        }
        self.client_id = _client_id(hello)
        if not hello.client_id:  # MQTT-3.2.2-16
            self.granted["assigned_client_id"] = self.client_id
        self.keep_alive_s = hello.keep_alive_s
        longest_s = config.keep_alive_seconds_max
        if hello.version == V5 and longest_s and not 0 < hello.keep_alive_s <= longest_s:
            self.keep_alive_s = self.granted["server_keep_alive_s"] = longest_s
        lasts = hello.version != V5 and not hello.clean_start
        expiry_s = codes.NEVER_EXPIRES if lasts else asked.get("session_expiry_s", 0)
        self.expiry_s: int = min(expiry_s, config.session_expiry_seconds_max)
        if self.expiry_s != expiry_s:
            self.granted["session_expiry_s"] = self.expiry_s
        self.user = hello.user or ""
        self.namespace: str = first_values(asked.get("user", [])).get("namespace", namespace)
        prefix, colon, user = self.user.partition(":")  # RabbitMQ's way to name a vhost
        if colon and prefix in service.by_namespace:
            self.namespace, self.user = prefix, user
        if self.client_id.startswith(CLIENT_ID_PREFIX):
            self.granted["user"] = [(NAMESPACE, self.namespace), (HTTP_URL, service.http_url)]

    def credentials(self, certificate_name: str, peer: str) -> Credentials:
        password = self.hello.password or b""
        return Credentials(self.user, password, certificate_name, self.client_id, peer, "mqtt")

    def will(self, namespace: Namespace, rights: BrokerRights) -> Message | None:
        """The will as a message. It is checked now, while the client can still be refused."""
        given = self.hello.will
        if given is None:
            return None
        if fault := name_fault(given.topic):
            raise MqttViolation(codes.BAD_TOPIC_NAME, f"bad will topic: {fault}")
        will = Message(given.topic, given.payload, 0, given.qos, self.client_id)
        will.retain = given.retain
        will.properties = message_properties(given.properties)
        resolved = will.copy()
        try:
            rights.require_publish(resolve(namespace, resolved)[0].name, resolved)
        except AccessRefused:
            if not is_bridge_state(will.topic):
                raise
            namespace.runtime.count_drop("mqtt_will_refused")
            return None
        return will

    def will_delay_s(self) -> int:
        return 0 if self.hello.will is None else self.hello.will.properties.get("will_delay_s", 0)


def _client_id(hello: Connect) -> str:
    if len(hello.client_id) > _CLIENT_ID_CHARS_MAX:
        raise MqttViolation(codes.BAD_CLIENT_ID, f"a client id has at most {_CLIENT_ID_CHARS_MAX} characters")
    if hello.client_id:
        return hello.client_id
    if hello.version == V5 or (hello.version == V311 and hello.clean_start):  # 3.1.1: MQTT-3.1.3-8
        return f"auto-{secrets.token_hex(12)}"
    raise MqttViolation(codes.BAD_CLIENT_ID, "this session needs a client id")
