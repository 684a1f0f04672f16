"""Bindings, and their destinations. An *inlet* is whatever a routed message is put into."""

from typing import Any

from mypy_extensions import mypyc_attr

from headrace.broker.message import Message

Owner = tuple[str, ...]  # a user's `Principal.ticket`: how it logged in, its name, and so on


class QueueTarget:
    """The queue behind an inlet, and how a message is changed on its way in."""

    def __init__(self, name: str, qos_max: int, keeps_retain: bool, can_wait: bool) -> None:
        self.name = name  # the queue may not exist if the inlet takes only QoS 0
        self.qos_max = qos_max
        self.keeps_retain = keeps_retain
        # Whether a fan-out may defer it: it refuses nothing, and these members fully describe it.
        self.can_wait = can_wait


@mypyc_attr(allow_interpreted_subclasses=True)
class Inlet:
    def target(self) -> QueueTarget | None:
        """The queue behind it. None if the inlet must get each message at once, even in a large fan-out."""
        return None

    def is_observer(self) -> bool:
        """An observer sees a message before the others do. It does not make the message count as routed."""
        return False

    def put(self, message: Message) -> bool:
        """Take a message. False refuses it, and the publisher is told so."""
        raise NotImplementedError

    def put_accepted(self, message: Message) -> bool:
        """Like `put`, for a message whose publisher can no longer be refused. It may exceed a limit."""
        return self.put(message)

    def has_room_for(self, count: int, size: int) -> bool:
        """Whether `put` would take that many messages, with that many bytes together."""
        return True

    def receiver(self) -> "Inlet":
        """The inlet that finally gets the message: this one, unless it only passes messages on."""
        return self


@mypyc_attr(allow_interpreted_subclasses=True)
class Destination(Inlet):
    """A queue, a stream, an exchange or a wire's own subscriber. It gets one copy of each message."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.bindings: dict[tuple[str, str, bytes], Binding] = {}  # those that lead here

    def inlet(self, matched: "list[Binding]") -> Inlet:
        """The inlet for messages that match these bindings. The router caches the answer for each topic."""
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
        self.owners: tuple[Owner, ...] = ()  # the users who made it; none if it is the server's
        self.suspended = False  # it routes nothing, since no owner has the permissions for it
        self.options: object = None  # for the destination's use, such as a subscription's QoS
