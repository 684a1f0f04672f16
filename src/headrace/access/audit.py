"""The audit log: who did what, from where. Each event is logged, and stored in the next commit.

Each category of event has its own size limit and its own allowance per minute. So a flood in one category
neither evicts another nor slows the server: events beyond the allowance are only counted.
"""

import logging
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from typing import Final, Literal, Protocol

import msgspec

from headrace.access.sender import Sender
from headrace.core.clock import Clock, Timer

Category = Literal["administration", "deletion", "operator-login", "login", "refused-login"]

RECORD_KIND: Final = "audit"

_log: Final = logging.getLogger("headrace.audit")

_PERIOD_MS: Final = 60_000
_TEXT_CHARS_MAX: Final = 500
_LOGGED: Final = ("target", "namespace", "user", "wire", "peer", "detail")
_DATA: Final = (
    *("queue", "delayed", "retained", "exchange", "entity", "attribute", "history"),
    *("subscription", "registration", "context", "snapshot"),
)
_KEEPING_VERBS: Final = ("create", "set", "pause", "resume", "retry")  # these delete no data
# How many events are stored singly in a minute: for each user, or for all users together in the case of
# logins.
_ALLOWANCES: Final[dict[Category, int]] = {
    "administration": 1000,
    "deletion": 300,
    "operator-login": 100,
    "login": 100,
    "refused-login": 30,
}


class AuditEvent(msgspec.Struct, array_like=True):
    time_ms: int
    category: Category
    action: str
    user: str = ""
    wire: str = ""
    peer: str = ""
    namespace: str = ""
    target: str = ""
    detail: str = ""
    count: int = 1


class EventStore(Protocol):
    """A change joins the next commit."""

    def restored(self, kind: str) -> dict[str, bytes]: ...
    def put(self, kind: str, key: str, value: bytes) -> None: ...
    def delete(self, kind: str, key: str) -> None: ...


class _Kept:
    def __init__(self, number: int, event: AuditEvent) -> None:
        self.number = number
        self.event = event
        self.stored_count = event.count
        self.is_dropped = False


class AuditLog:
    def __init__(self, store: EventStore, clock: Clock, events_max: int) -> None:
        """`events_max` is for each category."""
        self.events_max = events_max
        self._store = store
        self._clock = clock
        # By category and user. All logins are under the user "", since a fleet has too many users to compare.
        self._kept: dict[Category, dict[str, deque[_Kept]]] = {category: {} for category in _ALLOWANCES}
        self._sizes: Counter[Category] = Counter()
        self._next_number = 0
        self._spent: dict[Hashable, int] = {}  # how much of each allowance is used in this period
        # The events whose `count` takes in their repeats in this period.
        self._counting: dict[Hashable, _Kept] = {}
        self._timer: Timer | None = None
        for number, record in sorted((int(key), value) for key, value in store.restored(RECORD_KIND).items()):
            self._next_number = number
            self._remember(msgspec.json.decode(record, type=AuditEvent))

    def events(self) -> Iterator[AuditEvent]:
        """Oldest first."""
        every = [each for by_user in self._kept.values() for kept in by_user.values() for each in kept]
        return (each.event for each in sorted(every, key=lambda each: each.number))

    def record(
        self, sender: Sender | None, action: str, namespace: str = "", target: str = "", detail: str = ""
    ) -> None:
        """`action` is a noun and a verb, as in `queue.delete`."""
        noun, _, verb = action.partition(".")
        category: Category = "deletion" if noun in _DATA and verb not in _KEEPING_VERBS else "administration"
        event = AuditEvent(self._clock.now_ms(), category, action)
        event.namespace, event.target, event.detail = map(_storable, (namespace, target, detail))
        if sender is not None:
            event.user, event.wire, event.peer = _storable(sender.user), sender.wire, sender.peer
        allowance = (category, event.user, action)
        if self._may_keep(allowance, category):
            self._keep(event)
        else:
            self._count(allowance, msgspec.structs.replace(event, target="", detail="too many to list"))

    def record_login(self, category: Category, user: str, wire: str, peer: str, detail: str = "") -> None:
        """A user's repeats from one address are counted in the first event of that minute."""
        same = (category, user, wire, peer.rpartition(":")[0], detail)
        # Separate allowances, so that attempts at unknown names cannot hide those at real ones, and wrong
        # passwords cannot hide a lock-out.
        allowance = (category, bool(user), detail if category == "refused-login" else "")
        action = "login.refuse" if category == "refused-login" else "login.accept"
        event = AuditEvent(self._clock.now_ms(), category, action)
        if same in self._counting or self._may_keep(allowance, category):
            event.user, event.wire, event.peer, event.detail = _storable(user), wire, peer, detail
            self._count(same, event)
        else:
            event.detail = f"{detail}; too many to list".removeprefix("; ")
            self._count(allowance, event)

    def end_period(self) -> None:
        """Stores and logs the counted repeats. It runs each minute, and must also be called at shutdown."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        for kept in self._counting.values():
            if kept.event.count > kept.stored_count:
                self._write(kept)
        self._counting.clear()
        self._spent.clear()

    def _may_keep(self, allowance: Hashable, category: Category) -> bool:
        if self._timer is None:
            self._timer = self._clock.call_later(_PERIOD_MS, self.end_period)
        spent = self._spent[allowance] = self._spent.get(allowance, 0) + 1
        return spent <= _ALLOWANCES[category]

    def _count(self, key: Hashable, event: AuditEvent) -> None:
        if key in self._counting:
            self._counting[key].event.count += 1
        else:
            self._counting[key] = self._keep(event)

    def _keep(self, event: AuditEvent) -> _Kept:
        """Stores an event.

        The user with the most events loses the oldest, so a busy user evicts only their own.
        """
        kept, by_user = self._remember(event), self._kept[event.category]
        self._write(kept)
        while self._sizes[event.category] > self.events_max:
            user = max(by_user, key=lambda each: len(by_user[each]))
            oldest = by_user[user].popleft()
            oldest.is_dropped = True
            self._store.delete(RECORD_KIND, str(oldest.number))
            self._sizes[event.category] -= 1
            if not by_user[user]:
                del by_user[user]
        return kept

    def _remember(self, event: AuditEvent) -> _Kept:
        kept, user = _Kept(self._next_number, event), "" if "login" in event.category else event.user
        self._next_number += 1
        self._kept[event.category].setdefault(user, deque()).append(kept)
        self._sizes[event.category] += 1
        return kept

    def _write(self, kept: _Kept) -> None:
        event = kept.event
        kept.stored_count = event.count
        if not kept.is_dropped:
            self._store.put(RECORD_KIND, str(kept.number), msgspec.json.encode(event))
        members = {name: value for name in _LOGGED if (value := getattr(event, name))}
        words = [f"{name}={value!r}" for name, value in members.items()]  # a line break stays escaped
        if event.count > 1:
            words.append(f"count={event.count}")
        level = logging.WARNING if event.category == "refused-login" else logging.INFO
        _log.log(level, "%s %s", event.action, " ".join(words))


def _storable(text: str) -> str:
    short = text if len(text) <= _TEXT_CHARS_MAX else text[:_TEXT_CHARS_MAX] + "…"
    return short.encode(errors="replace").decode()
