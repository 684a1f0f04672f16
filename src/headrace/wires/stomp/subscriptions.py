"""One connection's subscriptions: the queue behind each, and the answers to their deliveries."""

import hashlib
import secrets
from collections.abc import Callable
from typing import Any, Final

from headrace.broker.errors import LimitReached
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.consumer_options import consumer_options_from_text, subscriber_queue_arguments
from headrace.broker.queues.options import QueueOptions, whole_number
from headrace.broker.retained.feed import RetainedFeed
from headrace.broker.routing.binding import Binding
from headrace.broker.routing.topic_tree import TopicTree
from headrace.wires.client import BrokerClient
from headrace.wires.rights import covering_filter
from headrace.wires.stomp.config import StompConfig
from headrace.wires.stomp.destinations import (
    QUEUE,
    REPLY_QUEUE,
    StompDestination,
    declare_queue,
    flag,
    parse_target,
)
from headrace.wires.stomp.frames import V1_0, StompError, count_of, required
from headrace.wires.stomp.subscription import StompSubscription
from headrace.wires.transaction import Transaction

_ACK_MODES: Final = ("auto", "client", "client-individual")


class StompSubscriptions:
    def __init__(
        self, client: BrokerClient, config: StompConfig, version: str, fail: Callable[[str], None]
    ) -> None:
        self.session_id = secrets.token_hex(6)
        self.by_name: dict[str, StompSubscription] = {}
        self._client = client
        self._config = config
        self._version = version
        self._fail = fail
        self._by_key: dict[str, StompSubscription] = {}  # with those that have ended but await answers
        self._ended: list[StompSubscription] = []
        self._made = 0

    def subscribe(self, headers: dict[str, str]) -> MessageSource:
        """Deliveries begin when the returned source is told to `dispatch`."""
        target = parse_target(required(headers, "destination"))
        name = self._name(headers)
        self._require_room(name)
        mode = headers.get("ack", "auto")
        if mode not in _ACK_MODES:
            raise StompError(f"invalid ack '{mode[:40]}': expected auto, client or client-individual")
        prefetch = count_of("prefetch-count", headers.get("prefetch-count", "0"))
        options = consumer_options_from_text(headers)
        source = self._bound_queue(target, headers) if target.exchange else self._queue(target, headers)
        subscription = self._new(source, name)
        subscription.auto_ack = mode == "auto"
        subscription.cumulative = mode == "client"
        subscription.prefetch = prefetch
        subscription.is_bound = bool(target.exchange)
        subscription.configure(options)
        if target.exchange == TOPIC_EXCHANGE and flag(headers, "x-retain", False):
            self._add_retained(source, target.key)
        self._start(subscription)
        return source

    def unsubscribe(self, headers: dict[str, str]) -> None:
        name = self._name(headers)
        subscription = self.by_name.pop(name, None)
        if subscription is None:
            raise StompError(f"there is no subscription '{name[:100]}'")
        subscription.leave()
        self._ended = [each for each in [*self._ended, subscription] if self._keep_for_answers(each)]
        source = subscription.source
        if subscription.is_bound and not source.deleted and _is_durable(headers):
            self._client.rights.require("configure", "queue", source.name)
            self._client.namespace.delete(source)

    def temporary_queue(self, name: str) -> str:
        """The destination that receivers see for a `/temp-queue/`, which its first use subscribes to."""
        subscription = self.by_name.get(name)
        if subscription is None:
            self._require_room(name)
            subscription = self._new(self._private_queue({}), name)
            subscription.auto_ack = True
            self._start(subscription)
        return REPLY_QUEUE + subscription.source.name

    def answer(self, headers: dict[str, str], outcome: int, transaction: Transaction | None) -> None:
        delivery = headers.get("id") or headers.get("message-id")
        if delivery is None:
            raise StompError("the frame has no 'id' or 'message-id' header")
        key, _, number = delivery.rpartition("-")
        subscription = self._by_key.get(key)
        tag = whole_number(number)
        if subscription is None or tag is None or not subscription.unacked.expects(tag):
            raise StompError(f"no delivery '{delivery[:100]}' awaits an answer")
        if transaction is None:
            subscription.unacked.settle(tag, subscription.cumulative, outcome)
        else:
            transaction.settle(subscription.unacked, tag, subscription.cumulative, outcome)

    def close(self) -> None:
        subscriptions = list(self._by_key.values())
        self.by_name, self._by_key = {}, {}
        for subscription in subscriptions:
            subscription.leave()
            subscription.unacked.requeue_all()

    def _keep_for_answers(self, ended: StompSubscription) -> bool:
        if not ended.unacked.count():
            del self._by_key[ended.key]
        return ended.key in self._by_key

    def _name(self, headers: dict[str, str]) -> str:
        return required(headers, "destination" if self._version == V1_0 and "id" not in headers else "id")

    def _require_room(self, name: str) -> None:
        if name in self.by_name:
            raise StompError(f"the subscription id '{name[:100]}' is in use")
        limit = self._config.subscriptions_max
        if len(self._by_key) >= limit:
            raise LimitReached(f"there are {limit} subscriptions already; see stomp.subscriptionsMax")

    def _new(self, source: MessageSource, name: str) -> StompSubscription:
        self._made += 1
        key = f"{self.session_id}-{self._made}"
        return StompSubscription(source, self._client, name, key, self._version, self._fail)

    def _start(self, subscription: StompSubscription) -> None:
        subscription.source.subscribe(subscription)
        self.by_name[subscription.name] = self._by_key[subscription.key] = subscription

    def _queue(self, target: StompDestination, headers: dict[str, str]) -> MessageSource:
        client = self._client
        client.rights.require_consume(target.key)
        if target.kind == QUEUE:
            return declare_queue(client, target.key, headers, subscriber_queue_arguments(headers), True)
        return client.namespace.source(target.key, client)

    def _bound_queue(self, target: StompDestination, headers: dict[str, str]) -> MessageSource:
        client = self._client
        client.rights.require_listen(target.exchange, target.key)
        exchange = client.namespace.exchange(target.exchange)
        durable = _is_durable(headers)
        name = headers.get("x-queue-name", "")
        if not name and durable:  # the same subscription finds the same queue again
            identity = "\x00".join([client.principal.name, headers["destination"], self._name(headers)])
            name = "stomp-subscription-" + hashlib.sha256(identity.encode()).hexdigest()[:32]
        if name:
            client.rights.require_consume(name)
            client.rights.require("write", "queue", name)
            source = declare_queue(client, name, headers, subscriber_queue_arguments(headers), durable)
        else:
            source = self._private_queue(subscriber_queue_arguments(headers))
        client.namespace.bind(exchange, source, target.key, owners=client.rights.as_owners())
        return source

    def _private_queue(self, arguments: dict[str, Any]) -> MessageSource:
        options = QueueOptions({"x-max-length": self._config.queued_messages_max, **arguments}, False, True)
        self._client.rights.require_declare_queue("", options, True)
        return self._client.namespace.declare("", options, self._client, True)

    def _add_retained(self, source: MessageSource, key: str) -> None:
        exact = TopicTree()
        exact.add(Binding(TOPIC_EXCHANGE, source, key, None, False))

        def send(message: Message) -> None:
            if source.deleted:
                feed.end()
            elif exact.match(message.topic):
                source.put(message)

        feed = RetainedFeed(self._client.namespace, covering_filter(key), send, lambda: True, lambda: None)
        feed.start()


def _is_durable(headers: dict[str, str]) -> bool:
    return flag(headers, "durable", flag(headers, "persistent", False))
