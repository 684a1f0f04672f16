"""Where notifications go (5.2.15, 7.2)."""

from typing import Final
from urllib.parse import unquote

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.members import Members

JSON: Final = "application/json"
JSON_LD: Final = "application/ld+json"
GEO_JSON: Final = "application/geo+json"


class NotificationEndpoint:
    def __init__(self, members: Members) -> None:
        self.uri = members.url("uri", ("http", "https", "mqtt", "mqtts"))
        self.is_mqtt = self.uri.lower().startswith("mqtt")
        self.accept = members.choice("accept", (JSON, JSON_LD, GEO_JSON))
        self.timeout_ms = members.milliseconds("timeout")
        self.cooldown_ms = members.milliseconds("cooldown") or 0
        self.receiver_info = members.pairs("receiverInfo", as_headers=not self.is_mqtt)
        notifier = Members(members.pairs("notifierInfo", as_headers=False), members.path("notifierInfo"))
        self.qos = int(notifier.choice("MQTT-QoS", ("0", "1", "2")))
        self.mqtt_version = notifier.choice("MQTT-Version", ("mqtt5.0", "mqtt3.1.1")).removeprefix("mqtt")
        self.topic = unquote(self.uri.partition("://")[2].partition("/")[2])
        if self.is_mqtt and (not self.topic or not set("+#\0").isdisjoint(self.topic)):
            raise BadRequestData(f"{members.path('uri')}: an MQTT endpoint ends in a topic, without + or #")
