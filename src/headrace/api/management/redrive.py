"""Sends dead letters back. Each leaves its queue in the commit in which it arrives, so none is lost."""

import asyncio
from collections.abc import Callable
from typing import Any, Final

from headrace.access.principal import Principal
from headrace.access.sender import Sender
from headrace.api.management.framework import ManagementCall, View, shown
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.link_dead_letters import LinkDeadLetters
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.keys import swap_separators
from headrace.core.waiting import on_disk
from headrace.routes import dead_letters
from headrace.routes.intake import queue_name
from headrace.routes.resumption import REDRIVEN

PrincipalOf = Callable[[list[str]], Principal]  # of a ticket

_PER_COMMIT: Final = 500
PASSED_OVER_MAX: Final = 1000
_LOOKS_FOR_A_PAGE: Final = 50


class Redriven(View, omit_defaults=True):
    """`left` counts those that could not go or were beyond the limit, and `reason` tells of the first.

    `ordinary` counts those of them that are no dead letters.
    """

    sent: int
    left: int
    reason: str | None
    ordinary: int = 0


class _CannotRedrive(Exception):
    """A message cannot be redriven, and stays in its queue. The text says why."""


def is_dead_letter(namespace: Namespace, queue: Queue, message: Message) -> bool:
    """A redriven message keeps its death headers, but is not a dead letter in the queue where it died."""
    headers = _headers(message)
    if is_from_link(message) and LinkDeadLetters.in_queue(namespace, queue.name) is not None:
        return True
    if queue.name == dead_letters.queue_name(str(headers.get("x-route"))):
        return True
    death = _last_death(headers)
    return death is not None and death["queue"] != queue.name


def is_from_route(message: Message) -> bool:
    return "x-route" in _headers(message)


def is_from_link(message: Message) -> bool:
    return "x-bridge" in _headers(message) or "x-sink" in _headers(message)


async def redrive(
    call: ManagementCall, namespace: Namespace, queue: Queue, limit: int | None, principal_of: PrincipalOf
) -> Redriven:
    """Redrives only what is queued at the start, since a message may be dead-lettered again at once."""
    waiting, sent, empty_looks, reason = queue.depth(), 0, 0, None
    passed_over: list[Entry] = []
    ordinary = 0
    try:
        while sent + len(passed_over) < waiting and sent != limit and len(passed_over) < PASSED_OVER_MAX:
            entry = None if queue.deleted else queue.borrow()
            if entry is None:
                empty_looks += 1
                if not queue.depth() or empty_looks == _LOOKS_FOR_A_PAGE:
                    break
                await asyncio.sleep(0.02)  # its next page is being read
                continue
            empty_looks = 0
            passed_over.append(entry)
            if not is_dead_letter(namespace, queue, entry.message):
                ordinary += 1
                continue
            try:
                _send_back(call, namespace, queue, entry.message, principal_of)
            except _CannotRedrive as stays:
                reason = reason or str(stays)
                continue
            queue.remove(passed_over.pop())
            sent += 1
            if sent % _PER_COMMIT == 0:
                await on_disk(namespace.runtime.gate)
    finally:
        queue.put_back(passed_over)
    reason = reason or ("a message is not a dead letter" if ordinary else None)
    return Redriven(sent, waiting - sent, reason, ordinary)


def _send_back(
    call: ManagementCall, namespace: Namespace, queue: Queue, letter: Message, principal_of: PrincipalOf
) -> None:
    headers, message = _headers(letter), letter.copy()
    home: MessageSource | None
    route = str(headers.get("x-route"))
    if (link := LinkDeadLetters.in_queue(namespace, queue.name)) is not None and is_from_link(letter):
        place, home = shown(link.label), namespace.sources.get(link.redrive_queue_name)
        is_allowed = call.may("write", "topic", letter.topic)
        message = link.original(letter)
    # In any other queue, a client could have forged the header.
    elif queue.name == dead_letters.queue_name(route):
        place, home = f"route {shown(route)}", namespace.sources.get(queue_name(route))
        is_allowed = call.may("write", "topic", letter.topic)
        message.via = REDRIVEN
        message.sender = _present_sender(letter, namespace.name, principal_of)
    else:
        death = _last_death(headers)
        assert death is not None
        place, home = f"queue {shown(death['queue'])}", namespace.sources.get(death["queue"])
        is_allowed = call.may("write", "queue", death["queue"]) and not (home and home.options.system)
        message.time_ms = namespace.runtime.clock.now_ms()  # a TTL starts afresh
        keys = death.get("routing-keys")
        if isinstance(keys, list) and keys and isinstance(keys[0], str):
            message.topic = swap_separators(keys[0])
        if isinstance(death.get("exchange"), str):
            message.exchange = death["exchange"]
    if not is_allowed:
        raise _CannotRedrive(f"you may not write a message to {place}")
    if home is None:
        raise _CannotRedrive(f"{place} is gone")
    message.is_persistent = True
    if not _has_room(home, message) or not home.put(message):
        raise _CannotRedrive(f"{place} is full")


def _present_sender(letter: Message, namespace: str, principal_of: PrincipalOf) -> Sender | None:
    """The sender with today's permissions, which may now allow the device. A removed user keeps the old."""
    sender = letter.sender
    if sender is None or sender.scope is None:
        return sender
    principal = principal_of(list(sender.ticket))
    return principal.sender(namespace, sender.wire, sender.peer) if principal.may_enter(namespace) else sender


def _has_room(home: MessageSource, message: Message) -> bool:
    """Stricter than the queue, which might make room by dropping this message or another."""
    length_max, bytes_max = home.options.length_max, home.options.bytes_max
    return not (0 <= length_max <= home.depth() or 0 <= bytes_max < home.size() + len(message.body))


def _headers(message: Message) -> dict[str, Any]:
    return {} if message.properties is None else message.properties.headers or {}


def _last_death(headers: dict[str, Any]) -> dict[str, Any] | None:
    deaths = headers.get("x-death")
    death = deaths[0] if isinstance(deaths, list) and deaths else None
    return death if isinstance(death, dict) and isinstance(death.get("queue"), str) else None
