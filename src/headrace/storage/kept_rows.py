"""The entities' rows that were last read or written. This process is their only writer."""

from itertools import islice
from typing import Final

Key = tuple[str, str]  # namespace, id
StoredRow = tuple[int, bytes]  # its number, and the packed entity

ABSENT: Final[StoredRow] = (0, b"")

_BYTES_MAX: Final = 64 << 20
_OVERHEAD_BYTES: Final = 280


class KeptRows:
    def __init__(self) -> None:
        self.rows: dict[Key, StoredRow] = {}  # the oldest first
        self._bytes = 0

    def keep(self, key: Key, row: StoredRow) -> None:
        earlier = self.rows.get(key)
        self.rows[key] = row
        self._bytes += _size(key, row) if earlier is None else len(row[1]) - len(earlier[1])
        while self._bytes > _BYTES_MAX:
            # Many at once, since a dict is slow to find its first key after deletions.
            for oldest in list(islice(self.rows, len(self.rows) // 32 + 1)):
                self._bytes -= _size(oldest, self.rows.pop(oldest))


def _size(key: Key, row: StoredRow) -> int:
    return _OVERHEAD_BYTES + len(key[1]) + len(row[1])
