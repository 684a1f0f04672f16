"""The four kinds of exchange. Each says which of its own bindings match a message."""

from collections.abc import Callable
from typing import Any, Final

from headrace.broker.errors import PreconditionFailed
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.routing.binding import Binding, Destination, Inlet
from headrace.broker.routing.keys import swap_separators
from headrace.broker.routing.topic_tree import TopicTree

DELAYED_KIND: Final = "x-delayed-message"
BUILT_IN_EXCHANGES: Final = {
    "": "direct",
    "amq.direct": "direct",
    TOPIC_EXCHANGE: "topic",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
}


class Exchange(Destination):
    """The base class, which behaves as a fanout exchange."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.kind = "fanout"
        self.durable = True
        self.auto_delete = False
        self.internal = False
        self.arguments: dict[str, Any] = {}
        self.alternate: str | None = None
        self.deleted = False
        self.reads_headers = False
        self.outgoing: dict[Binding, None] = {}
        self.routes: dict[str, list[Inlet]] = {}  # the router's cache, by topic
        self.on_binding: Callable[[Binding, int], None] | None = None  # told 1 for a new one, -1 for its end

    def add(self, binding: Binding) -> None:
        self.outgoing[binding] = None
        if self.on_binding is not None:
            self.on_binding(binding, 1)

    def remove(self, binding: Binding) -> None:
        del self.outgoing[binding]
        if self.on_binding is not None:
            self.on_binding(binding, -1)

    def match(self, topic: str, message: Message) -> list[Binding]:
        return list(self.outgoing)


class DirectExchange(Exchange):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._by_topic: dict[str, dict[Binding, None]] = {}

    def add(self, binding: Binding) -> None:
        super().add(binding)
        self._by_topic.setdefault(swap_separators(binding.key), {})[binding] = None

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        topic = swap_separators(binding.key)
        del self._by_topic[topic][binding]
        if not self._by_topic[topic]:
            del self._by_topic[topic]

    def match(self, topic: str, message: Message) -> list[Binding]:
        bindings = self._by_topic.get(topic)
        return [] if bindings is None else list(bindings)


class TopicExchange(Exchange):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._tree = TopicTree()

    def add(self, binding: Binding) -> None:
        super().add(binding)
        self._tree.add(binding)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        self._tree.remove(binding)

    def match(self, topic: str, message: Message) -> list[Binding]:
        return self._tree.match(topic)


class HeadersExchange(Exchange):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.reads_headers = True

    def add(self, binding: Binding) -> None:
        mode = (binding.arguments or {}).get("x-match", "all")
        if mode not in ("all", "any", "all-with-x", "any-with-x"):
            raise PreconditionFailed(f"x-match is {mode!r}; expected all, any, all-with-x or any-with-x")
        super().add(binding)

    def match(self, topic: str, message: Message) -> list[Binding]:
        headers = (message.properties.headers if message.properties is not None else None) or {}
        return [binding for binding in self.outgoing if _headers_match(binding.arguments or {}, headers)]


def _headers_match(wanted: dict[str, Any], headers: dict[str, Any]) -> bool:
    mode: str = wanted.get("x-match", "all")
    results = [
        name in headers and (value is None or headers[name] == value)
        for name, value in wanted.items()
        if name != "x-match" and (mode.endswith("-with-x") or not name.startswith("x-"))
    ]
    return any(results) if mode.startswith("any") else all(results)


def new_exchange(name: str, kind: str, arguments: dict[str, Any]) -> Exchange:
    routing = arguments.get("x-delayed-type") if kind == DELAYED_KIND else kind
    exchange: Exchange
    if routing == "direct":
        exchange = DirectExchange(name)
    elif routing == "topic":
        exchange = TopicExchange(name)
    elif routing == "headers":
        exchange = HeadersExchange(name)
    elif routing == "fanout":
        exchange = Exchange(name)
    else:
        what = "x-delayed-type" if kind == DELAYED_KIND else "exchange type"
        raise PreconditionFailed(f"unknown {what} {routing!r}; expected direct, topic, fanout or headers")
    alternate = arguments.get("alternate-exchange")
    if alternate is not None and not isinstance(alternate, str):
        raise PreconditionFailed(f"invalid arg 'alternate-exchange' for exchange '{name}': expected a name")
    exchange.kind = kind
    exchange.arguments = arguments
    exchange.alternate = alternate
    return exchange
