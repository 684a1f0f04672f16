"""Where an exchange sends messages."""

from typing import Any

from mypy_extensions import mypyc_attr

from headrace.broker.message import Message


class QueueTarget:
    """The queue behind an inlet, and how a message is changed on its way in."""

    def __init__(self, name: str, qos_max: int, keeps_retain: bool, can_wait: bool) -> None:
        self.name = name  # there may be no such queue, if the inlet takes nothing but QoS 0
        self.qos_max = qos_max
        self.keeps_retain = keeps_retain
        self.can_wait = can_wait  # it refuses nothing, and these members say all that it would store


@mypyc_attr(allow_interpreted_subclasses=True)
class Inlet:
    def target(self) -> QueueTarget | None:
        """None for an inlet that is given each message at once, however many others take it."""
        return None

    def is_observer(self) -> bool:
        """An observer sees a message before the others do. It does not make the message count as routed."""
        return False

    def put(self, message: Message) -> bool:
        """Take a message. False refuses it, and the publisher is told so."""
        raise NotImplementedError

    def put_accepted(self, message: Message) -> bool:
        """The same for a message whose publisher can no longer be told. It may pass a limit."""
        return self.put(message)

    def has_room_for(self, count: int, size: int) -> bool:
        """Whether `put` would take that many messages, with that many bytes together."""
        return True

    def receiver(self) -> "Inlet":
        """Who ends up with the message: itself, unless it only passes messages on."""
        return self


@mypyc_attr(allow_interpreted_subclasses=True)
class Destination(Inlet):
    """A queue, a stream, an exchange or a wire's own subscriber. It gets one copy of each message."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.bindings: dict[tuple[str, str, bytes], Binding] = {}  # those that lead here

    def inlet(self, matched: "list[Binding]") -> Inlet:
        """Who takes the messages that these bindings match. The answer is cached for each topic."""
        return self


class Binding:
    def __init__(
        self,
        exchange: str,
        destination: Destination,
        key: str,
        arguments: dict[str, Any] | None,
        is_filter: bool,
    ) -> None:
        self.exchange = exchange
        self.destination = destination
        self.key = key
        self.arguments = arguments
        self.is_filter = is_filter  # `key` is an MQTT filter, not an AMQP binding key
        self.durable = False
        self.options: object = None  # the destination's own, such as a subscription's QoS
