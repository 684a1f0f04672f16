"""A stage's state for each key: held in memory, and journalled in the commit of the messages that changed it.

Each commit appends one batch of the keys that changed. Once the journal has outgrown the state, it is
compacted: every key is written again, a few in each commit. The older batches are then deleted, also a few at
a time and oldest first, so after a crash the journal still holds every key whole.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Final, Generic, TypeVar

import msgspec

from headrace.core.gate import Gate
from headrace.core.memory import machine_memory_bytes
from headrace.routes.items.item import Unprocessable
from headrace.routes.persistence.storage import RouteStorage

T = TypeVar("T")

Pack = Callable[[Any, bool], Any]
Unpack = Callable[[Any, Any], Any]

_log: Final = logging.getLogger(__name__)
_encode: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode

_KEYS_MAX_AT_LEAST: Final = 250_000
_MEMORY_BYTES_PER_KEY: Final = 3072  # a key with an open window takes about a third of this
_KEYS_SEARCHED_PER_MS: Final = 200  # so that a full table spends little of its time looking for room
_JOURNAL_SLACK_RECORDS: Final = 20_000
_JOURNAL_RECORDS_PER_KEY: Final = 16
# A start reads the whole journal, so a large table has fewer records for each key.
_LARGE_JOURNAL_RECORDS: Final = 1_500_000
_LARGE_JOURNAL_RECORDS_PER_KEY: Final = 2
_REWRITES_PER_COMMIT: Final = 64  # and one for each key that changed, so that the rewrite keeps pace
_SLICE_RECORDS: Final = 1024  # the journal is dropped in runs of batches that hold about this many
_RECORDS_ENCODED_TOGETHER: Final = 16
_EVICTED_SHARE: Final = 16  # at the limit, one key in this many goes, so that the sort is rare


def default_keys_max(at_least: int = _KEYS_MAX_AT_LEAST) -> int:
    """As many as the machine can hold, so that a fleet fits and keys that never repeat are still stopped."""
    return max(at_least, machine_memory_bytes() // _MEMORY_BYTES_PER_KEY)


class _StateEntry:
    def __init__(self, key: str, value: Any, used_ms: int) -> None:
        self.key = key
        self.value = value  # None once removed
        self.used_ms = used_ms
        self.dirty = False
        # Whether the part of the journal that survives compaction holds its whole value.
        self.journalled = False


class KeyScan(Generic[T]):
    """Iterates over the keys that a table had at the start and still has.

    It does not refresh their idle time.
    """

    def __init__(self, entries: list[_StateEntry]) -> None:
        entries.reverse()
        self._entries = entries
        self.key = ""  # of the value last given

    def next(self) -> T | None:
        """None at the end."""
        while self._entries:
            entry = self._entries.pop()
            if entry.value is not None:
                self.key = entry.key
                value: T = entry.value
                return value
        return None


class KeyedState(Generic[T]):
    """Values are JSON data other than null, unless `pack` and `unpack` turn them into that and back.

    `pack(value, whole)` may give only what changed since it was last called, unless `whole` is set.
    `unpack(data, earlier)` is handed what the earlier records of the key gave, or None.
    """

    def __init__(
        self,
        name: str,
        keys_max: int,
        idle_ms: int | None,
        pack: Pack | None,
        unpack: Unpack | None,
        can_evict: Callable[[T], bool] | None = None,
        on_evict: Callable[[str, T], None] | None = None,
    ) -> None:
        """`can_evict` says which values a full table may evict. By default it may evict any."""
        self.name = name
        self.evicted = 0
        self._on_evict = on_evict
        self._can_evict = can_evict
        self._keys_max = keys_max
        self._search_from_ms = 0  # after a search that found nothing to evict, the next waits until this time
        self._idle_ms = idle_ms
        self._pack = pack
        self._unpack = unpack
        self._entries: dict[str, _StateEntry] = {}
        self._dirty: list[_StateEntry] = []
        self._now_ms = 0  # time that this table has been in use, as of the last `age`
        self._swept_ms = 0
        self._route = ""
        self._storage: RouteStorage | None = None
        self._gate: Gate | None = None
        self._journal_records = 0
        self._to_rewrite: list[_StateEntry] = []
        self._rewrite_began = 0
        self._needed_from = 0  # where the last finished rewrite began
        self._slice_starts: deque[int] = deque()
        self._slice_room = 0  # how many more records the newest slice takes

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str) -> T | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.used_ms = self._now_ms
        value: T = entry.value
        return value

    def put(self, key: str, value: T) -> None:
        """Also call it after changing a value in place. Raises `Unprocessable` if the table is full."""
        entry = self._entries.get(key)
        if entry is None:
            if len(self._entries) >= self._keys_max:
                self.make_room([key])
            entry = self._entries[key] = _StateEntry(key, value, self._now_ms)
        else:
            entry.value = value
            entry.used_ms = self._now_ms
        self._changed(entry)

    def adopt(self, key: str, value: T) -> None:
        """Takes over a key from the table that this one replaces, even beyond the limit."""
        entry = self._entries[key] = _StateEntry(key, value, self._now_ms)
        self._changed(entry)

    def make_room(self, keys: list[str]) -> None:
        """Evicts keys until all of `keys` can be put. Raises `Unprocessable` if that is impossible."""
        entries, can_evict = self._entries, self._can_evict
        if len(entries) + len(keys) <= self._keys_max:
            return
        wanted = set(keys)
        excess = len(entries) + len([key for key in wanted if key not in entries]) - self._keys_max
        if excess <= 0:
            return
        spare: list[_StateEntry] = []
        is_searching = self._now_ms >= self._search_from_ms
        if is_searching:
            spare = [one for one in entries.values() if can_evict is None or can_evict(one.value)]
            spare = [one for one in spare if one.key not in wanted]
        if len(spare) < excess:
            if is_searching and can_evict is not None:
                self._search_from_ms = self._now_ms + 1 + len(entries) // _KEYS_SEARCHED_PER_MS
            raise Unprocessable(f"the stage holds state for {self._keys_max} keys; raise `maxKeys`")
        spare.sort(key=_last_use)
        self._evict(spare[: excess + self._keys_max // _EVICTED_SHARE])

    def remove(self, key: str) -> None:
        entry = self._entries.pop(key, None)
        if entry is not None:
            entry.value = None
            self._changed(entry)

    def items(self) -> list[tuple[str, T]]:
        """A copy. It does not refresh the keys' idle time."""
        return [(key, entry.value) for key, entry in self._entries.items()]

    def scan(self) -> "KeyScan[T]":
        return KeyScan(list(self._entries.values()))

    def age(self, elapsed_ms: int) -> None:
        """Let time pass, and evict the keys that have been idle too long."""
        self._now_ms += elapsed_ms
        idle_ms = self._idle_ms
        if idle_ms is not None and self._now_ms - self._swept_ms > idle_ms // 8:
            self._swept_ms = self._now_ms
            # A key's last use has the time of the `age` call before it.
            cutoff_ms = self._now_ms - elapsed_ms - idle_ms
            self._evict([entry for entry in self._entries.values() if entry.used_ms <= cutoff_ms])

    def attach(self, route: str, storage: RouteStorage, gate: Gate) -> None:
        """Load what the journal holds, and journal every change from now on."""
        values: dict[str, Any] = {}
        for position, batch in storage.batches(route, self.name):
            records = _decode(batch)
            self._count_batch(position, len(records))
            for key, whole, data in records:
                if data is None:
                    values.pop(key, None)
                elif self._unpack is None:
                    values[key] = data
                # Otherwise it is a delta on a deleted batch, and a whole record follows.
                elif whole or key in values:
                    values[key] = self._unpack(data, None if whole else values[key])
        for key, value in values.items():
            self._entries[key] = _StateEntry(key, value, self._now_ms)
        self._route, self._storage, self._gate = route, storage, gate

    def detach(self) -> None:
        """Write what has changed, so that another table can attach in this one's place."""
        self._save()
        self._storage = self._gate = None

    def _evict(self, entries: list[_StateEntry]) -> None:
        for entry in entries:
            value = entry.value
            self.remove(entry.key)
            self.evicted += 1
            if self._on_evict is not None:
                self._on_evict(entry.key, value)

    def _changed(self, entry: _StateEntry) -> None:
        if not entry.dirty and self._gate is not None:
            entry.dirty = True
            if not self._dirty:
                self._gate.before_commit(self._save)
            self._dirty.append(entry)

    def _save(self) -> None:
        storage = self._storage
        if storage is None or not self._dirty:
            return
        entries, self._dirty = self._dirty, []
        limit = min(
            _JOURNAL_SLACK_RECORDS + _JOURNAL_RECORDS_PER_KEY * len(self._entries),
            _LARGE_JOURNAL_RECORDS + _LARGE_JOURNAL_RECORDS_PER_KEY * len(self._entries),
        )
        begins_rewrite = not self._rewrite_began and self._journal_records > limit
        if begins_rewrite:
            self._journal_records = self._slice_room = 0
            self._to_rewrite = list(self._entries.values())
            for entry in self._to_rewrite:
                entry.journalled = False
        for _ in range(min(len(self._to_rewrite), _REWRITES_PER_COMMIT + len(entries))):
            entry = self._to_rewrite.pop()
            if not entry.dirty and not entry.journalled and entry.value is not None:
                entries.append(entry)
        position = storage.append(self._route, self.name, self._batch(entries))
        self._count_batch(position, len(entries))
        if begins_rewrite:
            self._rewrite_began = position
        if self._rewrite_began and not self._to_rewrite:
            self._needed_from, self._rewrite_began = self._rewrite_began, 0
        if self._slice_starts[0] < self._needed_from:
            # Delete faster than the journal grows.
            self._drop_slices(storage, 1 + 2 * len(entries) // _SLICE_RECORDS)

    def _count_batch(self, position: int, records: int) -> None:
        self._journal_records += records
        if self._slice_room <= 0:
            self._slice_starts.append(position)
            self._slice_room = _SLICE_RECORDS
        self._slice_room -= records

    def _drop_slices(self, storage: RouteStorage, count: int) -> None:
        starts = self._slice_starts
        first = starts[0]
        for _ in range(count):
            if starts[0] < self._needed_from:
                starts.popleft()
        storage.trim(self._route, self.name, first, starts[0])

    def _batch(self, entries: list[_StateEntry]) -> bytes:
        """Packs and encodes a few entries at a time, so that each is still in the CPU cache."""
        pack = self._pack
        records: list[Any] = []
        parts: list[bytes] = []
        for entry in entries:
            if len(records) == _RECORDS_ENCODED_TOGETHER:
                parts.append(self._encoded(records))
                records = []
            whole, value = not entry.journalled, entry.value
            records.append((entry.key, whole, value if pack is None or value is None else pack(value, whole)))
            entry.dirty = False
            entry.journalled = True
        parts.append(self._encoded(records))
        return b"[%b]" % b",".join(parts)

    def _encoded(self, records: list[Any]) -> bytes:
        """The records as JSON, without the array's brackets."""
        try:
            data: bytes = _encode(records)
        except (TypeError, ValueError, RecursionError):  # a bug in a stage must not stop the server
            data = _encode([self._storable(record) for record in records])
        return data[1:-1]

    def _storable(self, record: Any) -> Any:
        try:
            return msgspec.Raw(_encode(record))
        except (TypeError, ValueError, RecursionError) as error:
            key = record[0].encode(errors="replace").decode()
            _log.error(
                "route %s: the state of key %r will not outlast a restart: %s", self._route, key, error
            )
            return key, True, None


def _last_use(entry: _StateEntry) -> int:
    return entry.used_ms
