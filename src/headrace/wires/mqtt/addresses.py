"""Where a published topic leads: `$delayed/` and `$reply/` are addresses, and the rest are topics."""

from typing import Final

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.options import whole_number
from headrace.broker.routing.exchange import Exchange
from headrace.broker.routing.keys import filter_matches, swap_separators
from headrace.wires.mqtt.codes import BAD_TOPIC_NAME
from headrace.wires.mqtt.mapping import REPLY_PREFIX
from headrace.wires.mqtt.refusals import MqttRefusal

_DELAYED_PREFIX: Final = "$delayed/"
_DELAY_SECONDS_MAX: Final = 42_949_669  # a larger number is a Unix time
_UNIX_SECONDS_MAX: Final = 1 << 38
_RESERVED: Final = ("$share/", "$queue/", "$stream/", _DELAYED_PREFIX)

PUBLISH_PREFIXES: Final = (_DELAYED_PREFIX, REPLY_PREFIX)


def resolve(namespace: Namespace, message: Message) -> tuple[Exchange, int]:
    """Takes the prefixes off the message's topic. Returns its exchange, and when it is due (or 0)."""
    topic = message.topic
    due_ms = 0
    if topic.startswith(_DELAYED_PREFIX):
        text, _, topic = topic.removeprefix(_DELAYED_PREFIX).partition("/")
        seconds = whole_number(text)
        if seconds is None or not 0 <= seconds < _UNIX_SECONDS_MAX or not topic:
            raise MqttRefusal(BAD_TOPIC_NAME, "write $delayed/<whole seconds>/<topic>")
        due_ms = seconds * 1000 + (message.time_ms if seconds <= _DELAY_SECONDS_MAX else 0)
    if topic.startswith(REPLY_PREFIX):
        message.topic = swap_separators(topic.removeprefix(REPLY_PREFIX))
        return namespace.default_exchange, due_ms
    if topic.startswith(_RESERVED):
        prefix = topic.partition("/")[0]
        raise MqttRefusal(
            BAD_TOPIC_NAME, f"{prefix}/ is reserved; to reach a queue, publish to $reply/<queue>"
        )
    message.topic = topic
    return namespace.topics, due_ms


def is_bridge_state(topic: str) -> bool:
    """Whether a Mosquitto bridge reports its state there. Such a bridge cannot connect if that is refused."""
    return filter_matches("$SYS/broker/connection/+/state", topic)
