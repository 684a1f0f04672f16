"""SEND. A run of frames with the same headers is interpreted once."""

from headrace.broker.errors import LimitReached
from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.broker.publishing import REFUSED
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.options import arguments_from_text
from headrace.broker.routing.exchange import Exchange
from headrace.broker.routing.keys import swap_separators
from headrace.wires.client import BrokerClient
from headrace.wires.stomp.destinations import (
    EXISTING_QUEUE,
    QUEUE,
    QUEUE_FLAGS,
    TEMP_QUEUE,
    declare_queue,
    flag,
    parse_target,
)
from headrace.wires.stomp.frames import required
from headrace.wires.stomp.headers import read_properties
from headrace.wires.stomp.subscriptions import StompSubscriptions
from headrace.wires.transaction import Transaction


class StompSender:
    def __init__(self, client: BrokerClient, subscriptions: StompSubscriptions) -> None:
        self._client = client
        self._subscriptions = subscriptions
        self._headers: dict[str, str] | None = None  # those that the members below were read from
        self._exchange: Exchange = client.namespace.default_exchange
        self._queue: MessageSource | None = None
        self._topic = ""
        self._qos = 0
        self._properties: Properties | None = None

    def send(
        self,
        headers: dict[str, str],
        head_bytes: int,
        body: bytes,
        confirmed: bool,
        transaction: Transaction | None,
    ) -> None:
        queue = self._queue
        if headers != self._headers or self._exchange.deleted or (queue is not None and queue.deleted):
            self._interpret(headers)
        client = self._client
        message = Message(self._topic, body, client.now_ms, self._qos, "", self._properties)
        client.check_publish(self._exchange, message)
        if transaction is not None:
            transaction.publish(self._exchange, message, head_bytes, False)
            return
        if confirmed:
            message.is_persistent = True
        if client.publish(self._exchange, message) == REFUSED:
            raise LimitReached(
                f"the message to '{headers['destination'][:300]}' was refused: "
                "a queue is full or read-only, or an earlier sequence of its producer was refused"
            )

    def _interpret(self, headers: dict[str, str]) -> None:
        client = self._client
        target = parse_target(required(headers, "destination"))
        passed_on = dict(headers)
        self._headers = headers
        self._exchange = client.namespace.exchange(target.exchange)
        self._topic = swap_separators(target.key)
        self._qos = 1 if flag(headers, "persistent", False) else 0
        self._queue = None
        if target.kind in (QUEUE, EXISTING_QUEUE):
            client.rights.require("write", "queue", target.key)
        if target.kind == QUEUE:
            arguments = arguments_from_text(headers)
            self._queue = declare_queue(client, target.key, headers, arguments, True)
            for name in [*arguments, *QUEUE_FLAGS]:
                passed_on.pop(name, None)
        elif target.kind == EXISTING_QUEUE:
            self._queue = client.namespace.source(target.key, client)
        if headers.get("reply-to", "").startswith(TEMP_QUEUE):
            passed_on["reply-to"] = self._subscriptions.temporary_queue(headers["reply-to"])
            self._headers = None  # do not cache this, since an UNSUBSCRIBE may delete that queue
        self._properties = read_properties(passed_on)
