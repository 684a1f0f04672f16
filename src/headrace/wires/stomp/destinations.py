"""What a `destination` header names."""

from typing import Any, Final

from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.options import QueueOptions
from headrace.wires.client import BrokerClient
from headrace.wires.header_text import fits_short_text
from headrace.wires.stomp.frames import StompError

QUEUE: Final = "/queue/"
EXISTING_QUEUE: Final = "/amq/queue/"
REPLY_QUEUE: Final = "/reply-queue/"
TEMP_QUEUE: Final = "/temp-queue/"
TOPIC: Final = "/topic/"
EXCHANGE: Final = "/exchange/"

QUEUE_FLAGS: Final = ("durable", "auto-delete", "exclusive")


class StompDestination:
    """An exchange and a key on it. A queue is a key on the default exchange."""

    def __init__(self, kind: str, exchange: str, key: str) -> None:
        self.kind = kind
        self.exchange = exchange
        self.key = key


def find_target(destination: str) -> StompDestination | None:
    if not destination.startswith("/"):
        return StompDestination(QUEUE, "", destination)
    if destination.startswith(TOPIC):
        return StompDestination(TOPIC, TOPIC_EXCHANGE, destination.removeprefix(TOPIC))
    if destination.startswith(EXCHANGE):
        exchange, _, key = destination.removeprefix(EXCHANGE).partition("/")
        return StompDestination(EXCHANGE, exchange, key)
    for kind in (QUEUE, EXISTING_QUEUE, REPLY_QUEUE):
        if destination.startswith(kind):
            return StompDestination(kind, "", destination.removeprefix(kind))
    return None


def parse_target(destination: str) -> StompDestination:
    target = find_target(destination)
    if destination.startswith(TEMP_QUEUE):
        raise StompError(f"'{destination[:100]}' can only be a reply-to header, which also subscribes to it")
    if target is None:
        raise StompError(
            f"unknown destination '{destination[:100]}': "
            f"expected {QUEUE}, {TOPIC}, {EXCHANGE}, {EXISTING_QUEUE} or {REPLY_QUEUE} and a name"
        )
    if not target.exchange and not target.key:
        raise StompError(f"the destination '{destination}' has no name")
    return target


def destination_of(message: Message) -> str:
    key = message.routing_key
    if not message.exchange:
        return QUEUE + key
    if message.exchange == TOPIC_EXCHANGE:
        return TOPIC + key
    return f"{EXCHANGE}{message.exchange}/{key}" if key else EXCHANGE + message.exchange


def flag(headers: dict[str, str], name: str, default: bool) -> bool:
    text = headers.get(name)
    if text is None:
        return default
    if text.lower() not in ("true", "false"):
        raise StompError(f"invalid {name} '{text[:40]}': expected true or false")
    return text.lower() == "true"


def declare_queue(
    client: BrokerClient, name: str, headers: dict[str, str], arguments: dict[str, Any], durable: bool
) -> MessageSource:
    """A queue that exists is used as it is, unless the frame says what it should be like."""
    namespace = client.namespace
    if name in namespace.sources and not arguments and headers.keys().isdisjoint(QUEUE_FLAGS):
        return namespace.source(name, client)
    if not fits_short_text(name):
        raise StompError(f"the queue name '{name[:40]}...' is longer than 255 bytes")
    durable = flag(headers, "durable", durable)
    options = QueueOptions(arguments, durable, flag(headers, "auto-delete", not durable))
    exclusive = flag(headers, "exclusive", False)
    client.rights.require_declare_queue(name, options, exclusive)
    return namespace.declare(name, options, client, exclusive)
