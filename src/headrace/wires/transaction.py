"""Publishes and acknowledgements that take effect together, in one commit, or not at all."""

from typing import Final

from headrace.broker.errors import LimitReached, PreconditionFailed
from headrace.broker.message import Message
from headrace.broker.publishing import REFUSED, UNROUTED
from headrace.broker.routing.exchange import Exchange
from headrace.wires.client import BrokerClient
from headrace.wires.deliveries import Unacked

_STEP_BYTES: Final = 256  # about what each step costs beside its data


class Transaction:
    def __init__(self, client: BrokerClient) -> None:
        self._client = client
        self._publishes: list[tuple[str, Message, bool]] = []
        self._answers: list[tuple[Unacked, int, bool, int]] = []
        self._bytes = 0

    def publish(self, exchange: Exchange, message: Message, header_bytes: int, mandatory: bool) -> None:
        self._client.namespace.publishing.check(exchange, message)
        self._reserve(len(message.body) + len(message.topic) + header_bytes)
        self._publishes.append((exchange.name, message, mandatory))

    def settle(self, unacked: Unacked, tag: int, cumulative: bool, outcome: int) -> None:
        self._reserve(0)
        self._answers.append((unacked, tag, cumulative, outcome))

    def commit(self) -> list[Message]:
        """Returns the mandatory messages that reached no queue."""
        client = self._client
        publishes, answers = self._publishes, self._answers
        self.roll_back()
        exchanges = {name: client.namespace.exchange(name) for name, _, _ in publishes}
        for _, message, _ in publishes:
            message.time_ms = client.now_ms
            # `commit-ok` acts as a publisher confirm, so the message must be durable.
            message.is_persistent = True
        if publishes:
            client.namespace.runtime.flow.take_disk_room(sum([len(each.body) for _, each, _ in publishes]))
        client.namespace.publishing.admit_together([(exchanges[name], each) for name, each, _ in publishes])
        returned: list[Message] = []
        for index, (name, message, mandatory) in enumerate(publishes):
            result = client.publish(exchanges[name], message)
            # Dead letters of earlier publishes took its room; requeue the acknowledged work.
            if result == REFUSED:
                raise PreconditionFailed(
                    f"partial transaction: message {index + 1} of {len(publishes)} was refused, "
                    "because a queue is full; only those before it were published"
                )
            if result == UNROUTED and mandatory:
                returned.append(message)
        for unacked, tag, cumulative, outcome in answers:
            unacked.settle(tag, cumulative, outcome)
        return returned

    def roll_back(self) -> None:
        self._client.transaction_bytes -= self._bytes
        self._bytes = 0
        self._publishes = []
        self._answers = []

    def _reserve(self, size: int) -> None:
        client = self._client
        size += _STEP_BYTES
        if client.transaction_bytes + size > client.transaction_bytes_max:
            limit = client.transaction_bytes_max
            raise LimitReached(f"open transactions would hold over {limit} bytes; see transactionBytesMax")
        client.transaction_bytes += size
        self._bytes += size
