"""The entities' rows that were last read or written. This process is their only writer."""

from itertools import islice
from typing import Final

from headrace.core.settings import DEFAULT_NAMESPACE

_OVERHEAD_BYTES: Final = 240
_EVICTED_AT_ONCE: Final = 32  # one in this many, since a dict is slow to find its first key after deletions


class Row:
    """Where there is no such entity, the number is 0 and the body is empty."""

    def __init__(self, namespace: str, entity_id: str, number: int, body: bytes) -> None:
        self.namespace = namespace
        self.id = entity_id
        self.number = number
        self.body = body  # the packed entity
        self.changed = 0  # while it is unwritten, the attributes whose values the index lacks


def key_of(namespace: str, entity_id: str) -> object:
    """A bare id is smaller than a pair, and quicker to find."""
    return entity_id if namespace == DEFAULT_NAMESPACE else (namespace, entity_id)


class KeptRows:
    """Where more rows are in use than fit, replacing one at each miss would cost more than it saves.

    So once it is full, newcomers only pass through, until enough have come to show that others are wanted.
    """

    def __init__(self, bytes_max: int = 60 << 20, passing_bytes_max: int = 2 << 20) -> None:
        self._bytes_max = bytes_max
        self._passing_bytes_max = passing_bytes_max
        self._rows: dict[object, Row] = {}  # the oldest first
        self._bytes = 0
        # Two generations, so that the last `passing_bytes_max` are always there, as for a loaded batch.
        self._passing: dict[object, Row] = {}
        self._passed: dict[object, Row] = {}
        self._passing_bytes = 0
        self._turned_away = 0

    def get(self, key: object) -> Row | None:
        return self._rows.get(key) or self._passing.get(key) or self._passed.get(key)

    def keep(self, key: object, row: Row) -> None:
        earlier = self._rows.get(key)
        growth = _size(row) if earlier is None else len(row.body) - len(earlier.body)
        if earlier is None:
            if self._bytes + growth > self._bytes_max:
                self._let_pass(key, row, growth)
                return
            self._passing.pop(key, None)
            self._passed.pop(key, None)
        self._rows[key] = row
        self._bytes += growth
        while self._bytes > self._bytes_max:
            self._evict()

    def _let_pass(self, key: object, row: Row, size: int) -> None:
        if self._passing_bytes > self._passing_bytes_max:
            self._passed, self._passing, self._passing_bytes = self._passing, {}, 0
        self._passing[key] = row
        self._passing_bytes += size
        self._turned_away += 1
        if self._turned_away > len(self._rows) // 2:
            self._evict()

    def _evict(self) -> None:
        self._turned_away = 0
        for oldest in list(islice(self._rows, len(self._rows) // _EVICTED_AT_ONCE + 1)):
            self._bytes -= _size(self._rows.pop(oldest))


def _size(row: Row) -> int:
    return _OVERHEAD_BYTES + len(row.id) + len(row.body)
