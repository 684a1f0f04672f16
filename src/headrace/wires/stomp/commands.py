"""The frames that a client may send once it is connected."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import LimitReached
from headrace.wires.client import BrokerClient
from headrace.wires.deliveries import ACK, REJECT, REQUEUE
from headrace.wires.stomp.config import StompConfig
from headrace.wires.stomp.destinations import flag
from headrace.wires.stomp.frames import StompError, StompFrameReader, escape, required
from headrace.wires.stomp.sending import StompSender
from headrace.wires.stomp.subscriptions import StompSubscriptions
from headrace.wires.transaction import Transaction

_TRANSACTIONS_MAX: Final = 1024


class StompCommands:
    def __init__(
        self, client: BrokerClient, config: StompConfig, version: str, fail: Callable[[str], None]
    ) -> None:
        self.subscriptions = StompSubscriptions(client, config, version, fail)
        self._client = client
        self._version = version
        self._sender = StompSender(client, self.subscriptions)
        self._transactions: dict[str, Transaction] = {}

    def run(self, frame: StompFrameReader, receipt: str | None) -> None:
        command, headers = frame.command, frame.headers
        if command == "SEND":
            transaction = self._named_transaction(headers)
            self._sender.send(headers, frame.head_bytes, frame.body, receipt is not None, transaction)
        elif command == "ACK":
            self.subscriptions.answer(headers, ACK, self._named_transaction(headers))
        elif command == "NACK":
            outcome = REQUEUE if flag(headers, "requeue", True) else REJECT
            self.subscriptions.answer(headers, outcome, self._named_transaction(headers))
        elif command == "SUBSCRIBE":
            source = self.subscriptions.subscribe(headers)
            self.send_receipt(receipt)
            source.dispatch()
            return
        elif command == "UNSUBSCRIBE":
            self.subscriptions.unsubscribe(headers)
        elif command == "BEGIN":
            self._begin(required(headers, "transaction"))
        elif command == "COMMIT":
            self._finish(required(headers, "transaction")).commit()
        elif command == "ABORT":
            self._finish(required(headers, "transaction")).roll_back()
        elif command in ("CONNECT", "STOMP"):
            raise StompError("this connection has logged in already")
        else:
            raise StompError(f"unknown command '{command[:40]}'")
        self.send_receipt(receipt)

    def send_receipt(self, receipt: str | None) -> None:
        if receipt is not None:
            self._client.reply(f"RECEIPT\nreceipt-id:{escape(receipt, self._version)}\n\n\x00".encode())

    def close(self) -> None:
        self._transactions = {}
        self.subscriptions.close()

    def _begin(self, name: str) -> None:
        if name in self._transactions:
            raise StompError(f"the transaction '{name[:100]}' has begun already")
        if len(self._transactions) >= _TRANSACTIONS_MAX:
            raise LimitReached(f"{_TRANSACTIONS_MAX} transactions are open already")
        self._transactions[name] = Transaction(self._client)

    def _finish(self, name: str) -> Transaction:
        transaction = self._transaction(name)
        del self._transactions[name]
        return transaction

    def _named_transaction(self, headers: dict[str, str]) -> Transaction | None:
        name = headers.pop("transaction", None)
        return None if name is None else self._transaction(name)

    def _transaction(self, name: str) -> Transaction:
        if name not in self._transactions:
            raise StompError(f"no transaction '{name[:100]}' has begun")
        return self._transactions[name]
