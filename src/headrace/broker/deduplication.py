"""The idempotent producer: a high-water mark for each user and producer id, committed with its messages.

A mark that was made without a login has no owner. A user's first publish under that producer id starts from a
copy of it. So resends are still recognised after a server gains users, and no user can change the unowned
mark.
"""

import logging
import secrets
from typing import Final

from headrace.broker.errors import LimitReached
from headrace.broker.persistence.journal import JournalBatch
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.runtime import Runtime

ProducerKey = tuple[str, str]  # the user, or "" for nobody, and the producer id

_log: Final = logging.getLogger(__name__)

_KIND: Final = "producer"
_OWNED_KIND: Final = "user-producer"
_DAY_MS: Final = 86_400_000
_NONE: Final = -1
# A normal resend repeats some messages and then passes the mark. A producer that goes beyond one of these
# limits counts as stuck: it has probably restarted its sequence numbers.
_STUCK_AFTER_DUPLICATES: Final = 1000
_STUCK_AFTER_MS: Final = 60_000
_STUCK_BEHIND: Final = 1_000_000
_LOG_GAP_MS: Final = 10_000


class ProducerState:
    __slots__ = ("duplicates", "duplicates_since_ms", "generation", "is_stuck", "mark", "refused", "seen_ms")

    def __init__(self, mark: int, refused: int, seen_ms: int, generation: int = 0) -> None:
        self.mark = mark
        # A refused sequence number, which must be resent before any later one is accepted.
        self.refused = refused
        self.seen_ms = seen_ms
        self.generation = generation  # names this mark in a cluster's partitions, which keep their own
        self.duplicates = 0  # since its last new message
        self.duplicates_since_ms = 0
        self.is_stuck = False

    def is_overtaking(self, sequence: int) -> bool:
        return self.refused != _NONE and sequence > self.refused


class Producers:
    def __init__(self, runtime: Runtime, records: Records) -> None:
        self.by_key: dict[ProducerKey, ProducerState] = {}
        self.stuck = 0  # how many producers send nothing but duplicates
        self._runtime = runtime
        self._records = records
        self._counts: dict[str, int] = {}  # by user
        self._changed: dict[ProducerKey, ProducerState] = {}
        self._logged_ms = 0

    def restore(self) -> None:
        for name, value in self._records.restored(_KIND).items():
            self._remember(("", name), ProducerState(*unpack(value)))
        for text, value in self._records.restored(_OWNED_KIND).items():
            length, _, both = text.partition(":")
            self._remember((both[: int(length)], both[int(length) :]), ProducerState(*unpack(value)))

    def find(self, key: ProducerKey) -> ProducerState:
        """A producer that is new is only stored by `accept`, `refuse` or `note_duplicate`."""
        producer = self.by_key.get(key)
        if producer is not None:
            return producer
        self.check_room({key})
        unowned = self.by_key.get(("", key[1]))
        return (
            ProducerState(_NONE, _NONE, 0)
            if unowned is None
            else ProducerState(unowned.mark, unowned.refused, 0)
        )

    def accept(self, key: ProducerKey, producer: ProducerState, sequence: int, now_ms: int) -> None:
        producer.mark = sequence
        if sequence >= producer.refused:
            producer.refused = _NONE
        if producer.duplicates:
            self._forget_duplicates(producer)
        self._save(key, producer, now_ms)

    def refuse(self, key: ProducerKey, producer: ProducerState, sequence: int, now_ms: int) -> None:
        if not producer.is_overtaking(sequence):
            producer.refused = sequence
            self._save(key, producer, now_ms)

    def note_duplicate(self, key: ProducerKey, producer: ProducerState, sequence: int, now_ms: int) -> None:
        if not producer.duplicates:
            producer.duplicates_since_ms = now_ms
            if key not in self.by_key:
                self._save(key, producer, now_ms)
        producer.duplicates += 1
        if not producer.is_stuck and (
            producer.duplicates >= _STUCK_AFTER_DUPLICATES
            or now_ms - producer.duplicates_since_ms >= _STUCK_AFTER_MS
            or producer.mark - sequence >= _STUCK_BEHIND
        ):
            producer.is_stuck = True
            self.stuck += 1
            self._log_stuck(key, producer, sequence, now_ms)

    def share(self, key: ProducerKey, now_ms: int) -> ProducerState:
        """`find`, for a cluster's front. The generation is new after a reset, or a long silence."""
        producer = self.find(key)
        if not producer.generation:
            producer.generation = secrets.randbits(61) + 1
            self._save(key, producer, now_ms)
        return producer

    def catch_up(self, key: ProducerKey, producer: ProducerState, sequence: int, now_ms: int) -> None:
        """A front has acknowledged up to `sequence`. The mark never passes one that must be sent again."""
        if sequence > producer.mark and producer.refused == _NONE:
            self.accept(key, producer, sequence, now_ms)

    def check_room(self, keys: set[ProducerKey]) -> None:
        """Raises `LimitReached` if these keys, which all belong to one user, would pass a limit."""
        new = [key for key in keys if key not in self.by_key]
        if not new:
            return
        config, user = self._runtime.config, new[0][0]
        if len(self.by_key) + len(new) > config.producers_max:
            limit = config.producers_max
            raise LimitReached(f"there would be more than {limit} producer ids; see broker.producersMax")
        if user and self._counts.get(user, 0) + len(new) > config.producers_per_user_max:
            limit = config.producers_per_user_max
            raise LimitReached(f"a user may have {limit} producer ids; see broker.producersPerUserMax")

    def reset(self, key: ProducerKey) -> None:
        """Makes the producer's next message be accepted, whatever its sequence number."""
        self.forget(key)
        # Store an empty mark, or the producer would start from the unowned one again.
        if ("", key[1]) in self.by_key:
            self._save(key, ProducerState(_NONE, _NONE, 0), self._runtime.clock.now_ms())

    def forget(self, key: ProducerKey) -> None:
        if key not in self.by_key:
            return
        self._forget_duplicates(self.by_key.pop(key))
        self._changed.pop(key, None)
        self._counts[key[0]] -= 1
        if not self._counts[key[0]]:
            del self._counts[key[0]]
        self._records.delete(*_record_key(key))

    def forget_idle(self) -> None:
        oldest_ms = self._runtime.clock.now_ms() - self._runtime.config.producer_idle_days * _DAY_MS
        for key in [key for key, producer in self.by_key.items() if producer.seen_ms < oldest_ms]:
            self.forget(key)

    def _log_stuck(self, key: ProducerKey, producer: ProducerState, sequence: int, now_ms: int) -> None:
        if abs(now_ms - self._logged_ms) >= _LOG_GAP_MS:
            self._logged_ms = now_ms
            text = (
                "producer %r of user %r sends only duplicates, which are dropped: it is at sequence %d, "
                "and its mark at %d. If it has started again, see `headrace producers reset`"
            )
            _log.warning(text, key[1], key[0], sequence, producer.mark)

    def _forget_duplicates(self, producer: ProducerState) -> None:
        self.stuck -= int(producer.is_stuck)
        producer.duplicates, producer.is_stuck = 0, False

    def _remember(self, key: ProducerKey, producer: ProducerState) -> None:
        self.by_key[key] = producer
        self._counts[key[0]] = self._counts.get(key[0], 0) + 1

    def _save(self, key: ProducerKey, producer: ProducerState, now_ms: int) -> None:
        if key not in self.by_key:
            self._remember(key, producer)
        producer.seen_ms = now_ms
        if not self._changed:
            self._runtime.journal_writer.before_commit(self._write)
        self._changed[key] = producer

    def _write(self, _batch: JournalBatch) -> None:
        for key, producer in self._changed.items():
            kind, text = _record_key(key)
            row = [producer.mark, producer.refused, producer.seen_ms]
            self._records.put(kind, text, pack([*row, producer.generation] if producer.generation else row))
        self._changed = {}


def _record_key(key: ProducerKey) -> tuple[str, str]:
    user, name = key
    return (_OWNED_KIND, f"{len(user)}:{user}{name}") if user else (_KIND, name)
