"""Tells a poison message, which makes a broker hang up, from an outage, in which it hangs up on everything.

After a hang-up, messages go one at a time, on a connection that has just answered a ping. One that fails
there is a *suspect*. It is poison only if it still fails after the broker has accepted another message, the
*probe*. In an outage no probe gets through, so nothing is dead-lettered.
"""

import re
from dataclasses import dataclass
from typing import Final

from headrace.broker.message import Message

_ONE_BY_ONE_FIRST: Final = 32
_FAILURES_BEFORE_PROBE: Final = 2
_FAILURES_AFTER_PROBE: Final = 3
_DOUBT_MAX: Final = 10
# MQTT 1.5.4 lets a broker hang up on these, so such a topic needs no probe.
_CONTROL_CHARACTER: Final = re.compile("[\x01-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff]")


@dataclass
class _Suspect:
    topic: str
    size: int
    failures: int = 0
    failures_since_probe: int | None = None


class PoisonTracker:
    """It lives across connections, and identifies a message by its `via`."""

    def __init__(self) -> None:
        self.one_by_one = 0  # how many more messages are sent singly
        # Reconnect without back-off, so that an outage cannot end unnoticed between two tries.
        self.is_urgent = False
        self.lone_failures = 0  # failures of a suspect that is alone in the queue, and so can have no probe
        self._by_id: dict[str, _Suspect] = {}
        # Messages that the broker has accepted, with no older message sent after them.
        self._probes: set[str] = set()
        self._hang_ups = 0
        self._doubt = 0  # how many suspects got through after all, which suggests an unstable link

    def hung_up(self, unconfirmed: int) -> None:
        self.one_by_one = min(unconfirmed, _ONE_BY_ONE_FIRST << min(self._hang_ups, 8))
        self._hang_ups += 1

    def link_was_steady(self) -> None:
        self._hang_ups, self._doubt = 0, self._doubt // 2

    def failed(self, message: Message, is_oldest: bool, others_wait: bool) -> bool:
        """Records that the message failed when sent alone. Returns whether it is poison."""
        suspect = self._by_id.setdefault(message.via, _Suspect(message.topic, len(message.body)))
        suspect.failures += 1
        if not is_oldest:
            return False
        if suspect.failures_since_probe is not None:
            suspect.failures_since_probe += 1
        needed = _FAILURES_AFTER_PROBE * (1 + self._doubt)
        is_poison = (suspect.failures_since_probe or 0) >= needed or (
            suspect.failures >= needed and _CONTROL_CHARACTER.search(message.topic) is not None
        )
        self.is_urgent = is_poison or others_wait or suspect.failures_since_probe is not None
        self.lone_failures = 0 if self.is_urgent else suspect.failures
        return is_poison

    def needs_probe(self, message: Message) -> bool:
        suspect = self._by_id.get(message.via)
        return (
            suspect is not None
            and suspect.failures >= _FAILURES_BEFORE_PROBE
            and suspect.failures_since_probe is None
            and _CONTROL_CHARACTER.search(message.topic) is None
        )

    def rank_as_probe(self, message: Message) -> int:
        """How good a probe it is. 0 is best: it has not failed, and does not resemble one that has."""
        if (suspect := self._by_id.get(message.via)) is not None:
            return 1 + suspect.failures
        size = len(message.body)
        return int(any(each.topic == message.topic and each.size <= size for each in self._by_id.values()))

    def was_probe(self, message: Message) -> bool:
        return message.via in self._probes

    def confirmed(self, message: Message, is_oldest: bool) -> None:
        if message.via in self._by_id:
            self._by_id.clear()
            self._doubt = min(self._doubt + 1, _DOUBT_MAX)
        for suspect in self._by_id.values():
            suspect.failures_since_probe = suspect.failures_since_probe or 0
        if is_oldest:
            # The probes are resent in order, so that each topic ends with its latest value.
            self._probes.clear()
        else:
            self._probes.add(message.via)

    def settled(self, message: Message, is_poison: bool) -> None:
        self._by_id.pop(message.via, None)
        self._probes.discard(message.via)
        self.one_by_one = max(self.one_by_one - 1, int(bool(self._by_id or self._probes)))
        if is_poison:
            self._hang_ups = 0

    def clear(self) -> None:
        """Forgets all suspects, since the queue is empty."""
        self.one_by_one = 0
        self._by_id.clear()
        self._probes.clear()
