"""Sends expired, rejected and dropped messages to their queue's dead-letter exchange, in the same commit."""

from collections import deque
from collections.abc import Callable
from typing import Any

from headrace.broker.message import Message
from headrace.broker.properties import Properties, Timestamp
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.routing.keys import swap_separators
from headrace.broker.runtime import Runtime


class DeadLetters:
    def __init__(self, runtime: Runtime, route: Callable[[Message, set[str], bool], bool]) -> None:
        """`route` is `Publishing.route_dead_letter`."""
        self._runtime = runtime
        self._route = route
        self._pending: deque[tuple[Message, MessageSource]] = deque()
        self._sending = False

    def send(self, source: MessageSource, message: Message, reason: str) -> None:
        exchange = source.options.dead_letter_exchange
        if message.trace is not None:
            message.trace.step(
                f"queue {source.name}", "dropped" if exchange is None else "dead-lettered", reason
            )
        if exchange is None:
            source.dropped += 1
            self._runtime.count_drop(reason)
            return
        dead = with_death(message, source.name, reason, self._runtime.clock.now_ms())
        dead.exchange = exchange
        if source.options.dead_letter_key is not None:
            dead.topic = swap_separators(source.options.dead_letter_key)
            _headers(dead).pop("CC", None)
        self._pending.append((dead, source))
        if not self._sending:  # one dead letter can cause the next; a loop keeps the stack flat
            self._send_pending()

    def _send_pending(self) -> None:
        self._sending = True
        try:
            while self._pending:
                dead, source = self._pending.popleft()
                if self._route(dead, _cycle(dead), source.options.dead_letters_pass_limits):
                    source.dead_lettered += 1
                else:
                    source.dropped += 1
                    self._runtime.count_drop("dead_letter_unroutable")
        finally:
            self._sending = False


def with_death(message: Message, queue: str, reason: str, now_ms: int) -> Message:
    """A copy whose `x-death` header records this event: newest first, one table for each queue and reason."""
    dead = message.copy()
    dead.time_ms = now_ms
    dead.retain = False
    properties = Properties() if message.properties is None else message.properties.copy()
    dead.properties = properties
    headers = properties.headers = properties.headers or {}
    death: dict[str, Any] = {
        "queue": queue,
        "reason": reason,
        "count": 1,
        "time": Timestamp(now_ms // 1000),
        "exchange": message.exchange,
        "routing-keys": [message.routing_key],
    }
    if properties.expiration_ms is not None:
        death["original-expiration"] = str(properties.expiration_ms)
        properties.expiration_ms = None
    others: list[dict[str, Any]] = []
    for earlier in _deaths(dead):
        count = earlier.get("count")
        if (earlier.get("queue"), earlier.get("reason")) != (queue, reason):
            others.append(earlier)
        elif isinstance(count, int) and 0 < count < 1 << 62:
            death = {**earlier, "count": count + 1}
    headers["x-death"] = [death, *others]
    for name, value in (("queue", queue), ("reason", reason), ("exchange", message.exchange)):
        headers.setdefault(f"x-first-death-{name}", value)
        headers[f"x-last-death-{name}"] = value
    return dead


def _headers(message: Message) -> dict[str, Any]:
    assert message.properties is not None and message.properties.headers is not None
    return message.properties.headers


def _deaths(message: Message) -> list[dict[str, Any]]:
    deaths = _headers(message).get("x-death")  # a client may have put anything here
    return [death for death in deaths if isinstance(death, dict)] if isinstance(deaths, list) else []


def _cycle(message: Message) -> set[str]:
    """The queues that dead-lettered it since a consumer last rejected it.

    To send it there would loop for ever.
    """
    queues: set[str] = set()
    for death in _deaths(message):
        if death.get("reason") in ("rejected", "delivery_limit"):
            break
        queues.add(str(death.get("queue")))
    return queues
