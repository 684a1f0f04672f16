"""The permissions that each broker operation needs, in one place, so that all protocols check the same."""

from typing import Final

from headrace.access.principal import DEFAULT_EXCHANGE, OPEN, SERVER_NAMED, Kind, Principal, Verb
from headrace.access.readable import ReadableFilter
from headrace.broker.errors import AccessRefused
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.namespace import Namespace
from headrace.broker.publishing import copy_topics
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.options import QueueOptions
from headrace.broker.routing.binding import Binding, Destination, Owner
from headrace.broker.routing.exchange import Exchange
from headrace.broker.routing.keys import swap_separators
from headrace.broker.routing.router import TOPIC_REPLY_PREFIX
from headrace.routes.edgecommons.command_inbox import reply_address

DIRECT_REPLY: Final = "amq.rabbitmq.reply-to"


class BrokerRights:
    """Each method raises `AccessRefused`. A connection's own server-named queues need no right."""

    def __init__(self, principal: Principal, namespace: Namespace, client: object = None) -> None:
        self.principal = principal
        self._namespace = namespace
        self._client = client

    def require(self, verb: Verb, kind: Kind, name: str) -> None:
        if not self._may(verb, kind, name):
            raise AccessRefused(f"user '{self.principal.name}' may not {verb} {kind} '{name}'")

    def require_some(self, verb: Verb, topic_filter: str) -> ReadableFilter | None:
        """The part of a filter that is allowed, or None for all of it."""
        if self._may(verb, "topic", topic_filter):
            return None
        part = self.principal.readable(verb, self._namespace.name, topic_filter)
        if not part.allowed:
            self.require(verb, "topic", topic_filter)
        return part

    def require_any(self, kind: Kind, name: str) -> None:
        """Requires any permission on it, which is enough to learn that it exists."""
        if not (self._may("write", kind, name) or self._may("configure", kind, name)):
            self.require("read", kind, name)

    def require_consume(self, name: str, as_stream: bool = False) -> None:
        """Reading a stream takes nothing from it. `as_stream` is for one that is about to be made."""
        self.require("read", "queue", name)
        source = self._namespace.sources.get(name)
        if not (as_stream if source is None else source.options.is_stream):
            self.require("consume", "queue", name)

    def require_purge(self, queue: str) -> None:
        """A purge needs `read` and `write`, so neither a consumer nor a publisher can destroy a backlog."""
        self.require("read", "queue", queue)
        self.require("write", "queue", queue)
        self.require("consume", "queue", queue)

    def require_publish(self, exchange: str, message: Message) -> None:
        self._require_route(exchange, message.topic)
        properties = message.properties
        # The reply is written there on the publisher's behalf, so the publisher must be allowed to write
        # there.
        if "/cmd/" in message.topic and (address := reply_address(message)) is not None:
            self.require_any("topic", address)
        if properties is None:
            return
        headers = properties.headers or {}
        deaths = headers.get("x-death")
        if isinstance(deaths, list) and deaths and isinstance(deaths[0], dict) and "queue" in deaths[0]:
            self.require_any("queue", str(deaths[0]["queue"]))  # a redrive would send it there
        claimed = headers.get("user-id")
        if claimed is not None and claimed != self.principal.name:
            raise AccessRefused(f"user '{self.principal.name}' may not give another name as its user-id")
        for topic in copy_topics(headers):
            self._require_route(exchange, topic)
        if properties.reply_queue is not None:
            self.require_any("queue", properties.reply_queue)
        if properties.reply_topic is not None:
            self.require_any("topic", properties.reply_topic)

    def require_declare_queue(self, name: str, options: QueueOptions, exclusive: bool = False) -> None:
        if name or not exclusive:
            self.require("configure", "queue", name or SERVER_NAMED)
            if options.dead_letter_exchange is not None:
                self.require("read", "queue", name or SERVER_NAMED)
        elif not self.principal.may_have_private_queues(self._namespace.name):
            raise AccessRefused(f"user '{self.principal.name}' may not configure queue '{SERVER_NAMED}*'")
        self.require_queue_options(options)

    def require_queue_options(self, options: QueueOptions) -> None:
        if options.dead_letter_exchange is None:
            return
        if options.dead_letter_key is None:
            self._require_every_route(options.dead_letter_exchange)
        else:
            self._require_route(options.dead_letter_exchange, swap_separators(options.dead_letter_key))

    def require_declare_exchange(self, name: str, alternate: object) -> None:
        self.require("configure", "exchange", name)
        if isinstance(alternate, str):
            self.require("read", "exchange", name)
            self._require_every_route(alternate)

    def require_binding(self, exchange: str, destination: Destination, key: str) -> None:
        self.require_listen(exchange, key)
        self._require_feeding(destination)

    def require_keeping(self, binding: Binding) -> None:
        """Requires what it took to make a binding. An exclusive queue ends with its login anyway."""
        if binding.is_filter:
            self.require("read", "topic", binding.key)
        else:
            self.require_listen(binding.exchange, binding.key)
        destination = binding.destination
        if not isinstance(destination, MessageSource) or destination.owner is None:
            self._require_feeding(destination)

    def could_receive_from(self, destination: Destination) -> bool:
        """An exchange, or a queue's dead letters, may lead anywhere in the namespace."""
        if isinstance(destination, MessageSource) and destination.options.dead_letter_exchange is None:
            return self._may("read", "queue", destination.name)
        return self.principal.may_enter(self._namespace.name)

    def as_owners(self) -> tuple[Owner, ...]:
        """The owners of a binding that this user makes. On a server with no users, it is the server's."""
        ticket = tuple(self.principal.ticket())
        return () if ticket[0] == OPEN else (ticket,)

    def require_listen(self, exchange: str, key: str) -> None:
        if exchange == TOPIC_EXCHANGE:
            self.require("read", "topic", covering_filter(key))
        else:
            self.require("read", "exchange", exchange or DEFAULT_EXCHANGE)

    def _require_feeding(self, destination: Destination) -> None:
        if isinstance(destination, Exchange):
            self._require_every_route(destination.name)
        else:
            self.require("write", "queue", destination.name)

    def _require_route(self, exchange: str, topic: str) -> None:
        if exchange == TOPIC_EXCHANGE:
            self.require("write", "topic", topic)
        elif exchange:
            self.require("write", "exchange", exchange)
        elif swap_separators(topic).startswith(TOPIC_REPLY_PREFIX):
            self.require("write", "topic", topic[len(TOPIC_REPLY_PREFIX) :])
        elif not self._may("send", "queue", queue := swap_separators(topic)):
            self.require("write", "queue", queue)
            raise AccessRefused(f"user '{self.principal.name}' may not write exchange '{DEFAULT_EXCHANGE}'")

    def _require_every_route(self, exchange: str) -> None:
        """Requires the right to publish with any key, for messages whose keys are not known yet."""
        if exchange != TOPIC_EXCHANGE:
            self.require("write", "exchange", exchange or DEFAULT_EXCHANGE)
        if exchange in (TOPIC_EXCHANGE, ""):
            self.require("write", "topic", "#")

    def _may(self, verb: Verb, kind: Kind, name: str) -> bool:
        principal = self.principal
        if principal.unrestricted or (kind == "queue" and self._is_own(name)):
            return True
        return principal.may(verb, self._namespace.name, kind, name)

    def _is_own(self, queue: str) -> bool:
        name = queue.removeprefix(DIRECT_REPLY + ".")
        source = self._namespace.sources.get(name) if name.startswith(SERVER_NAMED) else None
        return source is not None and source.owner is not None and source.owner is self._client


def covering_filter(binding_key: str) -> str:
    """The MQTT filter for a topic binding. One with `#` in its middle is widened to end there."""
    levels = ["+" if level == "*" else level for level in swap_separators(binding_key).split("/")]
    return "/".join(levels[: levels.index("#") + 1] if "#" in levels else levels)
