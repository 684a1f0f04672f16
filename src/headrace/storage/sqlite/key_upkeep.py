"""Lets the value index lag for an attribute that changes all the time and that no query compares.

Such an attribute is *stale*: the index still says which entities have it, but not with what values, so a
query tests those entities itself. That query also starts the mending, which takes a step in each commit.
"""

from typing import Final

from headrace.storage.sqlite.store import Store
from headrace.twins.index_plan import Key, index_keys
from headrace.twins.packing import unpack, unpacked_size

STALE_AFTER_CHANGES = 10_000
WANTED_FOR_MS = 3_600_000

_MENDED_PER_COMMIT: Final = 100
_MENDED_BYTES_PER_COMMIT: Final = 256 << 10
_NAMES_COUNTED_MAX: Final = 20_000
_HOLDERS: Final = (
    "SELECT DISTINCT entity FROM twin_keys WHERE name = ? AND entity > ? ORDER BY entity LIMIT ?"
)

Rekeying = tuple[int, int, set[Key], set[Key]]  # the name, the entity's row, its old keys and its new ones


class KeyUpkeep:
    def __init__(self, store: Store) -> None:
        self.searches_waiting = 0  # they were planned on the index as it is, and will read it later
        self._store = store
        self._stale: set[int] = {row[0] for row in store.read("SELECT name FROM twin_names WHERE stale")}
        self._mended_through: dict[int, int] = {}  # an entity's row, for each name that is being mended
        self._changes: dict[int, int] = {}
        self._compared_ms: dict[int, int] = {}

    def can_compare(self, name: int) -> bool:
        """A query wants this attribute's values."""
        if name not in self._compared_ms and len(self._compared_ms) >= _NAMES_COUNTED_MAX:
            del self._compared_ms[next(iter(self._compared_ms))]
        self._compared_ms[name] = self._store.gate.clock.monotonic_ms()
        if name not in self._stale:
            return True
        if name not in self._mended_through:
            if not self._mended_through:
                self._mend_soon()
            self._mended_through[name] = 0
        return False

    def write(self, changes: list[Rekeying]) -> None:
        self.replace([each for each in changes if not (each[2] and each[3]) or self.follows(each[0])])

    def follows(self, name: int) -> bool:
        """Counts a change of value, and says whether the index is to have it."""
        if name in self._stale:
            return name in self._mended_through
        if name not in self._changes and len(self._changes) >= _NAMES_COUNTED_MAX:
            self._changes.clear()
        count = self._changes[name] = self._changes.get(name, 0) + 1
        if count >= STALE_AFTER_CHANGES and not self.searches_waiting:
            del self._changes[name]
            compared_ms = self._compared_ms.get(name)
            if compared_ms is None or self._store.gate.clock.monotonic_ms() - compared_ms > WANTED_FOR_MS:
                self._stale.add(name)
                self._store.write("UPDATE twin_names SET stale = 1 WHERE name = ?", (name,))
        return True

    def replace(self, changes: list[Rekeying]) -> None:
        gone = [(name, row) for name, row, old, _ in changes if old]
        if gone:
            self._store.write_many("DELETE FROM twin_keys WHERE name = ? AND entity = ?", gone)
        added = [(name, row, key) for name, row, _, new in changes for key in new]
        if added:
            self._store.write_many("INSERT OR IGNORE INTO twin_keys VALUES (?, ?, ?)", added)

    def _mend_soon(self) -> None:
        gate = self._store.gate
        gate.hold(lambda: gate.soon(self._mend))

    def _mend(self) -> None:
        store = self._store
        if store.is_closing:
            return
        name, through = next(iter(self._mended_through.items()))
        changes = self._keys_after(name, through)
        self.replace(changes)
        if changes:
            self._mended_through[name] = changes[-1][1]
        else:
            del self._mended_through[name]
            self._stale.remove(name)
            store.write("UPDATE twin_names SET stale = 0 WHERE name = ?", (name,))
        if self._mended_through:
            self._mend_soon()

    def _keys_after(self, name: int, through: int) -> list[Rekeying]:
        """The true keys of the next few entities that have the attribute."""
        store = self._store
        iri = store.read("SELECT iri FROM twin_names WHERE name = ?", (name,))[0][0]
        changes: list[Rekeying] = []
        size = 0
        for (row,) in store.read(_HOLDERS, (name, through, _MENDED_PER_COMMIT)):
            body = store.read("SELECT body FROM twin_entities WHERE entity = ?", (row,))[0][0]
            keys = index_keys(unpack(body)["attrs"][iri])
            changes.append((name, row, keys, keys))
            size += unpacked_size(body)
            if size > _MENDED_BYTES_PER_COMMIT:
                break
        return changes
