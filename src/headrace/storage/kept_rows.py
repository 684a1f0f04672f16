"""The entities' rows that were last read or written. This process is their only writer."""

from itertools import islice
from typing import Final

Key = tuple[str, str]  # namespace, id
StoredRow = tuple[int, bytes]  # its number, and the packed entity

ABSENT: Final[StoredRow] = (0, b"")

_OVERHEAD_BYTES: Final = 280
_EVICTED_AT_ONCE: Final = 32  # one in this many, since a dict is slow to find its first key after deletions


class KeptRows:
    """Where more rows are in use than fit, replacing one at each miss would cost more than it saves.

    So once it is full, newcomers only pass through, until enough have come to show that others are wanted.
    """

    def __init__(self, bytes_max: int = 62 << 20, passing_bytes_max: int = 2 << 20) -> None:
        self._bytes_max = bytes_max
        self._passing_bytes_max = passing_bytes_max
        self._rows: dict[Key, StoredRow] = {}  # the oldest first
        self._bytes = 0
        self._passing: dict[Key, StoredRow] = {}
        self._passing_bytes = 0
        self._turned_away = 0

    def get(self, key: Key) -> StoredRow | None:
        row = self._rows.get(key)
        return self._passing.get(key) if row is None else row

    def keep(self, key: Key, row: StoredRow, is_needed_soon: bool = False) -> None:
        earlier = self._rows.get(key)
        growth = _size(key, row) if earlier is None else len(row[1]) - len(earlier[1])
        if earlier is None and not is_needed_soon and self._bytes + growth > self._bytes_max:
            self._let_pass(key, row, growth)
            return
        if self._passing:
            self._passing.pop(key, None)
        self._rows[key] = row
        self._bytes += growth
        while self._bytes > self._bytes_max:
            self._evict()

    def _let_pass(self, key: Key, row: StoredRow, size: int) -> None:
        self._passing_bytes += size
        if self._passing_bytes > self._passing_bytes_max:
            self._passing, self._passing_bytes = {}, size
        self._passing[key] = row
        self._turned_away += 1
        if self._turned_away > len(self._rows) // 2:
            self._evict()

    def _evict(self) -> None:
        self._turned_away = 0
        for oldest in list(islice(self._rows, len(self._rows) // _EVICTED_AT_ONCE + 1)):
            self._bytes -= _size(oldest, self._rows.pop(oldest))


def _size(key: Key, row: StoredRow) -> int:
    return _OVERHEAD_BYTES + len(key[1]) + len(row[1])
