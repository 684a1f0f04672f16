"""An AMQP or STOMP connection that has logged in: what its channels and subscriptions share."""

from collections.abc import Callable
from typing import Final

from headrace.access.principal import Principal
from headrace.broker.errors import AccessRefused, BrokerError, PreconditionFailed
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.consumer import Consumer
from headrace.broker.routing.exchange import Exchange
from headrace.wires.link import Link
from headrace.wires.rights import BrokerRights

# Stop reading from a client that has left this many bytes of replies unread.
_UNREAD_REPLY_BYTES_MAX: Final = 8 << 20


class BrokerClient:
    """This object also identifies the connection as the owner of its exclusive queues."""

    def __init__(
        self,
        link: Link,
        namespace: Namespace,
        principal: Principal,
        wire: str,
        unacked_max: int,
        transaction_bytes_max: int,
        suspend: Callable[[], None],
        proceed: Callable[[], None],
    ) -> None:
        self.link = link
        self.namespace = namespace
        self.principal = principal
        self.rights = BrokerRights(principal, namespace, self)
        self.sender = principal.sender(namespace.name, wire, link.peer)
        self.traffic = namespace.runtime.traffic[wire]
        self.body_bytes_max: int = namespace.runtime.config.message_bytes_max
        self.now_ms: int = namespace.runtime.clock.now_ms()  # when the current read began
        self.traced_as = wire
        self.active = True
        self.in_read = False
        self.has_published = False  # in the current read
        self.swamped = False
        self.unacked = 0
        self.unacked_max = unacked_max
        self.transaction_bytes = 0
        self.transaction_bytes_max = transaction_bytes_max
        self.suspend = suspend  # no further frame is read until a matching `proceed`
        self.proceed = proceed
        self._unread_reply_bytes = 0
        self._waiting: dict[Consumer, None] = {}

    def renew(self, principal: Principal) -> None:
        self.principal = principal
        self.rights = BrokerRights(principal, self.namespace, self)
        self.sender = principal.sender(self.namespace.name, self.sender.wire, self.link.peer)

    def audit(self, action: str, target: str) -> None:
        self.namespace.runtime.audit(self.sender, action, self.namespace.name, target)

    def reply(self, data: bytes) -> None:
        """Answer a request, once all that it did or saw is on disk."""
        self.link.send_committed(data)
        if self.link.congested:
            self._unread_reply_bytes += len(data)
            if self._unread_reply_bytes > _UNREAD_REPLY_BYTES_MAX and not self.swamped:
                self.swamped = True
                self.suspend()

    def drained(self) -> None:
        self.swamped = False
        self._unread_reply_bytes = 0
        self.wake_consumers()

    def check_publish(self, exchange: Exchange, message: Message) -> None:
        message.sender = self.sender
        # Only traces use the name, and it would make stored messages larger.
        if self.namespace.runtime.tracer is not None:
            message.origin = self.traced_as
        try:
            self._require_publish(exchange, message)
        except BrokerError as error:
            self.namespace.runtime.trace_refusal(self.namespace.name, message, str(error))
            raise

    def _require_publish(self, exchange: Exchange, message: Message) -> None:
        if not self.principal.unrestricted:
            self.rights.require_publish(exchange.name, message)
        self.namespace.runtime.flow.take_disk_room(len(message.body))
        if exchange.internal:
            raise AccessRefused(f"cannot publish to internal exchange '{exchange.name}'")
        properties = message.properties
        if properties is not None and properties.user_id not in (None, self.principal.name):
            raise PreconditionFailed(
                f"user_id is '{properties.user_id}', but the user who logged in is '{self.principal.name}'"
            )

    def publish(self, exchange: Exchange, message: Message) -> int:
        self.has_published = True
        self.traffic.received += 1
        try:
            return self.namespace.publishing.publish(exchange, message, 0)
        except BrokerError as error:
            self.namespace.runtime.trace_refusal(self.namespace.name, message, str(error))
            raise

    def wait_for_room(self, consumer: Consumer) -> None:
        self._waiting[consumer] = None

    def forget(self, consumer: Consumer) -> None:
        self._waiting.pop(consumer, None)

    def wake_consumers(self) -> None:
        if self._waiting:
            waiting = list(self._waiting)
            self._waiting = {}
            for consumer in waiting[1:] + waiting[:1]:  # rotate, so that each is first in turn
                consumer.source.dispatch()
