"""Finds every destination of a message, through any chain of exchanges, and caches the result."""

from typing import Final

from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.routing.binding import Binding, Destination, Inlet
from headrace.broker.routing.exchange import Exchange
from headrace.broker.routing.keys import swap_separators

# A reply to this prefix and a routing key, on the default exchange, is published to that key on `amq.topic`.
TOPIC_REPLY_PREFIX: Final = "amq.topic.reply."

_WIDE_INLETS_MIN: Final = 256
_CACHE_SIZE_MAX: Final = 100_000
_CACHED_TOPIC_CHARS_MAX: Final = 256


class _TopicReply(Destination):
    """Wraps a subscriber of a reply topic, and gives it the message under that topic."""

    def __init__(self, topic: str, inlet: Inlet) -> None:
        super().__init__(TOPIC_REPLY_PREFIX)
        self._topic = topic
        self._inlet = inlet

    def put(self, message: Message) -> bool:
        return self._inlet.put(self._readdressed(message))

    def put_accepted(self, message: Message) -> bool:
        return self._inlet.put_accepted(self._readdressed(message))

    def has_room_for(self, count: int, size: int) -> bool:
        return self._inlet.has_room_for(count, size)

    def is_observer(self) -> bool:
        return self._inlet.is_observer()

    def receiver(self) -> Inlet:
        return self._inlet.receiver()

    def _readdressed(self, message: Message) -> Message:
        reply = message.copy()
        reply.topic = self._topic
        reply.exchange = TOPIC_EXCHANGE
        return reply


class Router:
    def __init__(self, exchanges: dict[str, Exchange], sources: dict[str, MessageSource]) -> None:
        self._exchanges = exchanges
        self._sources = sources
        self._reply_addresses: dict[str, Destination] = {}
        self._cached_exchanges: list[Exchange] = []
        self._cache_size = 0
        self._suspended_count = 0
        # The last result that had many inlets. Broadcasts on different topics mostly match the same wildcard
        # bindings.
        self._wide_exchange: Exchange | None = None
        self._wide_bindings: list[Binding] = []
        self._wide_inlets: list[Inlet] = []

    def inlets(self, exchange: Exchange, message: Message) -> list[Inlet]:
        known = exchange.routes.get(message.topic)
        if known is not None:
            return known
        if exchange is self._wide_exchange and exchange.match(message.topic, message) == self._wide_bindings:
            inlets, by_topic_alone = self._wide_inlets, True
        else:
            found: dict[Destination, list[Binding]] = {}
            by_topic_alone = self._follow(exchange, message.topic, message, found)
            inlets = _observers_first([destination.inlet(matched) for destination, matched in found.items()])
            if by_topic_alone and len(inlets) >= _WIDE_INLETS_MIN:
                self._cache_wide(exchange, exchange.match(message.topic, message), inlets)
        if by_topic_alone and len(message.topic) <= _CACHED_TOPIC_CHARS_MAX:
            self._cache(exchange, message.topic, inlets)
        return inlets

    def inlets_for_topics(self, exchange: Exchange, topics: list[str], message: Message) -> list[Inlet]:
        found: dict[Destination, list[Binding]] = {}
        for topic in dict.fromkeys(topics):
            self._follow(exchange, topic, message, found)
        return _observers_first([each.inlet(list(dict.fromkeys(matched))) for each, matched in found.items()])

    def forget(self) -> None:
        """Clears the cache. Call it after any change to what `Destination.inlet` would return."""
        if self._wide_exchange is not None:
            self._wide_exchange, self._wide_bindings, self._wide_inlets = None, [], []
        if self._cached_exchanges:
            for exchange in self._cached_exchanges:
                exchange.routes = {}
            self._cached_exchanges = []
            self._cache_size = 0

    def set_suspended(self, binding: Binding, suspended: bool) -> None:
        if binding.suspended != suspended:
            binding.suspended = suspended
            self._suspended_count += 1 if suspended else -1
            self.forget()

    def set_reply_address(self, key: str, destination: Destination | None) -> None:
        """Let the default exchange route `key` to something that is not a queue, or stop that."""
        if destination is None:
            self._reply_addresses.pop(key, None)
        else:
            self._reply_addresses[key] = destination
        self.forget()

    def _cache(self, exchange: Exchange, topic: str, inlets: list[Inlet]) -> None:
        if self._cache_size >= _CACHE_SIZE_MAX:
            self.forget()
        if not exchange.routes:
            self._cached_exchanges.append(exchange)
        exchange.routes[topic] = inlets
        self._cache_size += 1 + len(inlets) // 16

    def _cache_wide(self, exchange: Exchange, bindings: list[Binding], inlets: list[Inlet]) -> None:
        if bindings and not any(
            each.suspended or isinstance(each.destination, Exchange) for each in bindings
        ):
            self._wide_exchange, self._wide_bindings, self._wide_inlets = exchange, bindings, inlets

    def _follow(
        self, start: Exchange, topic: str, message: Message, found: dict[Destination, list[Binding]]
    ) -> bool:
        """Adds the destinations to `found`.

        Returns whether they depend on the topic alone, and so can be cached.
        """
        by_topic_alone = True
        visited = [start]
        index = 0
        while index < len(visited):
            exchange = visited[index]
            index += 1
            if not exchange.name:
                by_topic_alone = self._address_directly(topic, message, found) and by_topic_alone
                continue
            by_topic_alone = by_topic_alone and not exchange.reads_headers
            matched = exchange.match(topic, message)
            if self._suspended_count:
                matched = [each for each in matched if not each.suspended]
            for binding in matched:
                destination = binding.destination
                if not isinstance(destination, Exchange):
                    found.setdefault(destination, []).append(binding)
                elif destination not in visited:
                    visited.append(destination)
            if not matched and exchange.alternate is not None:
                alternate = self._exchanges.get(exchange.alternate)
                if alternate is not None and alternate not in visited:
                    visited.append(alternate)
        return by_topic_alone

    def _address_directly(
        self, topic: str, message: Message, found: dict[Destination, list[Binding]]
    ) -> bool:
        """`_follow` for the default exchange."""
        key = swap_separators(topic)
        source = self._sources.get(key)
        if source is not None and not source.options.system:
            found[source] = []
        elif key in self._reply_addresses:
            found[self._reply_addresses[key]] = []
        elif key.startswith(TOPIC_REPLY_PREFIX):
            reply_topic = topic[len(TOPIC_REPLY_PREFIX) :]
            reached: dict[Destination, list[Binding]] = {}
            by_topic_alone = self._follow(self._exchanges[TOPIC_EXCHANGE], reply_topic, message, reached)
            for destination, matched in reached.items():
                found[_TopicReply(reply_topic, destination.inlet(matched))] = []
            return by_topic_alone
        return True


def is_routed(inlets: list[Inlet]) -> bool:
    """Whether the inlets include any besides observers."""
    return bool(inlets) and not inlets[-1].is_observer()


def _observers_first(inlets: list[Inlet]) -> list[Inlet]:
    observers = [inlet for inlet in inlets if inlet.is_observer()]
    return observers + [inlet for inlet in inlets if not inlet.is_observer()] if observers else inlets
