"""A partition's marks for the idempotent producers whose publishes come straight from a front.

A producer is known here by the generation of its mark at the broker, so a reset there starts it afresh here.
"""

from typing import Final

from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack

_KIND: Final = "input-producer"
_DAY_MS: Final = 86_400_000
_TIDY_EVERY_MS: Final = 3_600_000


class PartitionMarks:
    def __init__(self, home: Namespace, idle_days: int) -> None:
        self._records = home.records
        self._clock = home.runtime.clock
        self._idle_ms = idle_days * _DAY_MS
        self._tidied_ms = 0
        # By generation: the highest sequence, and when it came.
        self._marks: dict[int, list[int]] = {
            int(key): unpack(value) for key, value in home.records.restored(_KIND).items()
        }

    def is_new(self, generation: int, sequence: int) -> bool:
        """A new sequence becomes the producer's mark, as part of the current commit."""
        mark = self._marks.get(generation)
        if mark is not None and sequence <= mark[0]:
            return False
        mark = self._marks[generation] = [sequence, self._clock.now_ms()]
        self._records.put(_KIND, str(generation), pack(mark))
        return True

    def forget_idle(self) -> None:
        now_ms = self._clock.now_ms()
        if abs(now_ms - self._tidied_ms) >= _TIDY_EVERY_MS:
            self._tidied_ms = now_ms
            for generation in [
                each for each, mark in self._marks.items() if mark[1] < now_ms - self._idle_ms
            ]:
                del self._marks[generation]
                self._records.delete(_KIND, str(generation))
