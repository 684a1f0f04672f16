"""The idempotent producer: one high-water mark for each producer id, committed with its messages."""

from typing import Final

from headrace.broker.errors import LimitReached
from headrace.broker.journal import Batch
from headrace.broker.ledger import Records
from headrace.broker.packing import pack, unpack
from headrace.broker.runtime import Runtime

_KIND: Final = "producer"
_DAY_MS: Final = 86_400_000
_NONE: Final = -1


class Producer:
    __slots__ = ("mark", "refused", "seen_ms")

    def __init__(self, mark: int, refused: int, seen_ms: int) -> None:
        self.mark = mark
        self.refused = refused  # a sequence that must be sent again before any later one is taken
        self.seen_ms = seen_ms

    def is_overtaking(self, sequence: int) -> bool:
        return self.refused != _NONE and sequence > self.refused


class Producers:
    def __init__(self, runtime: Runtime, records: Records) -> None:
        self._runtime = runtime
        self._records = records
        self._producers: dict[str, Producer] = {}
        self._changed: dict[str, Producer] = {}

    def restore(self) -> None:
        for name, value in self._records.restored(_KIND).items():
            mark, refused, seen_ms = unpack(value)
            self._producers[name] = Producer(mark, refused, seen_ms)

    def find(self, name: str) -> Producer:
        """A new producer is remembered only once it is passed to `accept` or `refuse`."""
        producer = self._producers.get(name)
        if producer is not None:
            return producer
        self.check_room({name})
        return Producer(_NONE, _NONE, 0)

    def check_room(self, names: set[str]) -> None:
        new = len([name for name in names if name not in self._producers])
        limit = self._runtime.config.producers_max
        if new and len(self._producers) + new > limit:
            raise LimitReached(f"there would be more than {limit} producer ids; see broker.producersMax")

    def accept(self, name: str, producer: Producer, sequence: int, now_ms: int) -> None:
        producer.mark = sequence
        if sequence >= producer.refused:
            producer.refused = _NONE
        self._save(name, producer, now_ms)

    def refuse(self, name: str, producer: Producer, sequence: int, now_ms: int) -> None:
        if not producer.is_overtaking(sequence):
            producer.refused = sequence
            self._save(name, producer, now_ms)

    def forget_idle(self) -> None:
        oldest_ms = self._runtime.clock.now_ms() - self._runtime.config.producer_idle_days * _DAY_MS
        for name in [name for name, producer in self._producers.items() if producer.seen_ms < oldest_ms]:
            del self._producers[name]
            self._records.delete(_KIND, name)

    def _save(self, name: str, producer: Producer, now_ms: int) -> None:
        producer.seen_ms = now_ms
        self._producers[name] = producer
        if not self._changed:
            self._runtime.ledger.before_commit(self._write)
        self._changed[name] = producer

    def _write(self, _batch: Batch) -> None:
        for name, producer in self._changed.items():
            self._records.put(_KIND, name, pack([producer.mark, producer.refused, producer.seen_ms]))
        self._changed = {}
