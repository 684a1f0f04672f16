"""What the copies of a large message have in common, so that it is stored once for all their queues.

A *part* is a message's body, topic or properties. A shared part is stored apart, under the digest of its
bytes, and each row that would hold it names the digest instead.
"""

import hashlib
from typing import Final

from headrace.broker.persistence.packing import pack

# A reference to a part costs about a hundred bytes for each queue, so small parts are not shared.
SHARED_BYTES_MIN: Final = 256
SAVED_BYTES_MIN: Final = 4096
_DIGEST_BYTES: Final = 20


class SharedPart:
    def __init__(self, source: object, digest: bytes, data: bytes) -> None:
        self.source = source  # the member of the message that it was made from
        self.digest = digest
        self.data = data


class SharedParts:
    __slots__ = ("_by_slot", "holders")

    def __init__(self) -> None:
        self.holders = 0  # how many queues and streams have taken the message or a copy of it
        self._by_slot: dict[int, SharedPart] | None = None

    def is_worth_sharing(self, size: int) -> bool:
        return size >= SHARED_BYTES_MIN and size * (self.holders - 1) >= SAVED_BYTES_MIN

    def part(self, slot: int, source: object, value: object) -> SharedPart:
        """The part for `source`, whose stored form is `value`.

        It is cached, but made again if the source differs, as a dead letter's topic or properties may.
        """
        part = None if self._by_slot is None else self._by_slot.get(slot)
        if part is None or part.source is not source:
            data = value if isinstance(value, bytes) else pack(value)
            part = SharedPart(source, hashlib.sha256(data).digest()[:_DIGEST_BYTES], data)
            self._remember(slot, part)
        return part

    def restore(self, slot: int, part: SharedPart) -> None:
        """Adopts a part that was read from the store, so that any further copy shares it too."""
        self.holders = SAVED_BYTES_MIN
        self._remember(slot, part)

    def _remember(self, slot: int, part: SharedPart) -> None:
        if self._by_slot is None:
            self._by_slot = {}
        self._by_slot[slot] = part
