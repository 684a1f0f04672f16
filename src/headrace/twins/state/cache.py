"""The write-back cache of entities. This process is the only writer of their rows.

A change to attributes is durable in the journal, so its row is written later (see `flusher`). A creation, a
deletion, or a change of types, scope or expiry is written through, in its own commit.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Awaitable, Collection, Iterable
from typing import Final

from headrace.core.gate import Gate
from headrace.core.waiting import on_disk
from headrace.twins.log.changes import Change
from headrace.twins.model.entity import Entity
from headrace.twins.state.entity import CachedEntity, DecodedEntity
from headrace.twins.state.store import EntityRow, EntityStore

ROWS_BYTES_MAX: Final = 64 << 20
DECODED_BYTES_MAX: Final = 40 << 20

_ROW_OVERHEAD_BYTES: Final = 320
_DECODED_OVERHEAD_BYTES: Final = 640
_DECODED_BYTES_PER_BYTE: Final = 2
_WRITTEN_ATTRIBUTE_BYTES: Final = 300
_WORTH_DECODED_BYTES: Final = 4096  # `compact_if_small` keeps the decoded form from this size up
_ROWS_PER_SCAN: Final = 256
_NEWLY_READ_MAX: Final = 256
_NEARLY_FULL_BYTES: Final = 1 << 20

Scanned = tuple[int, str, bytes]  # an entity's row number, id and packed form


class EntityCache:
    def __init__(
        self,
        store: EntityStore,
        gate: Gate,
        rows_bytes_max: int = ROWS_BYTES_MAX,
        decoded_bytes_max: int = DECODED_BYTES_MAX,
    ) -> None:
        self.store = store
        self.is_remote = store.is_remote()
        self.rows_bytes_max = rows_bytes_max
        self.shard_count = 1  # the shards of this process, which divide its memory between them
        self.numbers_by_time = False  # number new rows by creation time, which orders them across shards
        self.dirty_bytes = 0  # of the entities that became dirty since `take_dirty`
        self.entity_counts = Counter(store.entity_counts())  # by namespace
        self._dirty: list[CachedEntity] = []
        self._gate = gate
        self._decoded_bytes_max = decoded_bytes_max
        self._process_bytes_max = rows_bytes_max, decoded_bytes_max
        self._last_number = store.last_number()
        self._namespaces: dict[str, dict[str, CachedEntity]] = {}
        self._eviction_queue: deque[CachedEntity] = deque()
        self._decoded: OrderedDict[CachedEntity, None] = OrderedDict()
        # The entities most recently read while the cache was full.
        self._newly_read: deque[CachedEntity] = deque()
        self._rows_bytes = self._decoded_bytes = 0
        self._write_through: list[CachedEntity] = []  # to be written by the next commit
        # For each read in progress, the entities evicted since it began. They may be newer than its result.
        self._reads: dict[int, dict[tuple[str, str], CachedEntity]] = {}

    def share_memory(self, shard_count: int) -> None:
        self.shard_count = shard_count
        self.rows_bytes_max = self._process_bytes_max[0] // shard_count
        self._decoded_bytes_max = self._process_bytes_max[1] // shard_count

    def held(self, namespace: str, entity_id: str) -> CachedEntity | None:
        """The cached entry, if there is one. It never reads the store."""
        entities = self._namespaces.get(namespace)
        return None if entities is None else entities.get(entity_id)

    def is_loaded(self, namespace: str, entity_id: str) -> bool:
        """Whether `load` would have nothing to do."""
        return not self.is_remote or self.held(namespace, entity_id) is not None

    async def load(self, namespace: str, entity_ids: Iterable[str]) -> None:
        """Loads the entities, so that reading them before the caller next awaits does not block the loop."""
        if not self.is_remote:
            return
        found = {entity_id: self.held(namespace, entity_id) for entity_id in entity_ids}
        missing = [entity_id for entity_id, cached in found.items() if cached is None]
        if not missing:
            return
        evicted: dict[tuple[str, str], CachedEntity] = {}
        rows = await self._read_tracking_evictions(self.store.read_many(namespace, missing), evicted, True)
        by_id = {row.id: row for row in rows}
        for entity_id in found:
            if self.held(namespace, entity_id) is None:
                cached = evicted.get((namespace, entity_id))
                self._admit(cached or CachedEntity(namespace, entity_id, by_id.get(entity_id)))

    def entry(self, namespace: str, entity_id: str) -> CachedEntity:
        """The cached entry, read from the store on a miss. An absent entity has an entry too."""
        cached = self.held(namespace, entity_id)
        if cached is None:
            if not self.is_remote:  # with a remote store, evicting would undo what `load` has just done
                self._evict()
            cached = CachedEntity(namespace, entity_id, self.store.read(namespace, entity_id))
            self._admit(cached)
        return cached

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        return self.entry(namespace, entity_id).entity(None)

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        return self.entry(namespace, entity_id).packed()

    def entity_number(self, namespace: str, entity_id: str) -> int:
        """It is 0 if the entity does not exist."""
        return self.entry(namespace, entity_id).number

    async def read_packed(self, namespace: str, entity_ids: list[str], keeps: bool) -> list[bytes | None]:
        """Each entity as it is now. They are added to the cache only with `keeps`."""
        if keeps:
            await self.load(namespace, entity_ids)
            return [self.packed(namespace, entity_id) for entity_id in entity_ids]
        before = [self.held(namespace, entity_id) for entity_id in entity_ids]
        missing = [entity_id for entity_id, cached in zip(entity_ids, before, strict=True) if cached is None]
        evicted: dict[tuple[str, str], CachedEntity] = {}
        rows = (
            await self._read_tracking_evictions(self.store.read_many(namespace, missing), evicted, False)
            if missing
            else []
        )
        bodies = {row.id: row.body for row in rows}
        found: list[bytes | None] = []
        for entity_id in entity_ids:
            cached = self.held(namespace, entity_id) or evicted.get((namespace, entity_id))
            found.append(bodies.get(entity_id) if cached is None else cached.packed())
        return found

    def scan(self, namespace: str, after: int = 0) -> "Scan":
        """Iterates over the entities that exist now, in pages of (number, id, packed form), by number.

        Each page is up to date when it is yielded. The scan adds nothing to the cache.
        """
        return Scan(self, namespace, after)

    async def rows_are_stored(self) -> None:
        """Return once each entity that exists by now has its row."""
        if self._write_through:
            await on_disk(self._gate)

    async def page_after(self, namespace: str, number: int) -> tuple[list[Scanned], int]:
        """The next page of a scan, and the number to resume from, which is 0 at the end."""
        evicted: dict[tuple[str, str], CachedEntity] = {}
        rows = await self._read_tracking_evictions(
            self.store.read_after(namespace, number, _ROWS_PER_SCAN), evicted, False
        )
        page: list[Scanned] = []
        for row in rows:
            cached = self.held(namespace, row.id) or evicted.get((namespace, row.id))
            if cached is None:
                page.append((row.number, row.id, row.body))
            elif cached.number == row.number:
                page.append((row.number, row.id, cached.packed() or b""))
        return page, rows[-1].number if rows else 0

    def decoded(self, cached: CachedEntity) -> DecodedEntity:
        """The decoded form, for a write. It stays cached with the entity until others need the room."""
        decoded = cached.decoded
        if decoded is None:
            while self._decoded_bytes > self._decoded_bytes_max:
                self.compact(next(iter(self._decoded)))
            decoded = cached.decoded = cached.decode()
            self._decoded[cached] = None
            self._count_decoded(
                cached, _DECODED_OVERHEAD_BYTES + _DECODED_BYTES_PER_BYTE * cached.body_bytes()
            )
        return decoded

    def compact(self, cached: CachedEntity) -> None:
        """Keep only its packed form."""
        if cached.decoded is not None and cached.decoded.has_unpacked_changes:
            cached.packed()
        cached.decoded = None
        self._count_decoded(cached, -cached.decoded_bytes)
        self._decoded.pop(cached, None)
        self._count_row(cached)

    def compact_if_small(self, cached: CachedEntity) -> None:
        """Compacts a small entity that may not be written again soon, since it is cheap to decode again."""
        if cached.decoded is None or cached.decoded.size < _WORTH_DECODED_BYTES:
            self.compact(cached)

    def apply(self, cached: CachedEntity, change: Change, growth: int) -> None:
        """Applies the change in memory and schedules the row's write. The entity grows by `growth` bytes."""
        decoded = self.decoded(cached)
        if not cached.number:
            earliest = (change.entity_number or change.at) if self.numbers_by_time else 0
            cached.number = self._last_number = max(self._last_number + 1, earliest)
            self.entity_counts[cached.namespace] += 1
        change.entity_number, written = cached.number, len(decoded.written)
        if not cached.apply(change, decoded):
            return
        decoded.size += growth
        added = _WRITTEN_ATTRIBUTE_BYTES * (len(decoded.written) - written) + max(growth, 0)
        if added:
            self._count_decoded(cached, added)
        if not cached.number:
            self.entity_counts[cached.namespace] -= 1
        if change.members_changed:
            self.write_with_commit(cached)
        elif not cached.is_dirty:
            cached.is_dirty = True
            self._dirty.append(cached)
            self.dirty_bytes += cached.counted_bytes

    def take_dirty(self) -> list[CachedEntity]:
        dirty, self._dirty, self.dirty_bytes = self._dirty, [], 0
        return dirty

    def write_with_commit(self, cached: CachedEntity) -> None:
        if not self._write_through:
            self._gate.before_commit(self._flush_write_through)
        cached.is_dirty = True
        self._write_through.append(cached)

    def write(self, entities: Collection[CachedEntity]) -> None:
        """Writes the rows of the dirty entities among these."""
        deleted: list[int] = []
        inserted: list[EntityRow] = []
        updated: list[EntityRow] = []
        for cached in entities:
            if not cached.is_dirty:
                continue
            if cached.stored_number and cached.stored_number != cached.number:
                deleted.append(cached.stored_number)
            if cached.number:
                (updated if cached.stored_number == cached.number else inserted).append(cached.row())
            cached.is_dirty, cached.stored_number = False, cached.number
            self._count_row(cached)
        self.store.write(deleted, inserted, updated)

    def _flush_write_through(self) -> None:
        due, self._write_through = self._write_through, []
        self.write(due)
        for cached in due:
            self.compact_if_small(cached)

    async def _read_tracking_evictions(
        self,
        reading: Awaitable[list[EntityRow]],
        evicted: dict[tuple[str, str], CachedEntity],
        evict: bool,
    ) -> list[EntityRow]:
        self._reads[id(evicted)] = evicted
        try:
            rows = await reading
            if evict:
                self._evict()
            return rows
        finally:
            del self._reads[id(evicted)]

    def _admit(self, cached: CachedEntity) -> None:
        entities = self._namespaces.get(cached.namespace)
        if entities is None:
            entities = self._namespaces[cached.namespace] = {}
        entities[cached.id] = cached
        self._eviction_queue.append(cached)
        self._count_row(cached)
        if cached.number and self._rows_bytes > self.rows_bytes_max - _NEARLY_FULL_BYTES:
            self._note_newly_read(cached)

    def _note_newly_read(self, cached: CachedEntity) -> None:
        """Packs the entities that a full cache has just read, while they are still in the CPU cache.

        In a large fleet most of them are written once and then evicted. Packing them leaves room for those
        that are written often.
        """
        self._newly_read.append(cached)
        if len(self._newly_read) > _NEWLY_READ_MAX:
            earlier = self._newly_read.popleft()
            if earlier.decoded_bytes:
                self.compact_if_small(earlier)

    def _evict(self) -> None:
        """Evicts the oldest. A dirty one is skipped; the flusher limits how many of those there are."""
        skipped = 0
        while self._rows_bytes > self.rows_bytes_max and skipped < min(
            _ROWS_PER_SCAN, len(self._eviction_queue)
        ):
            cached = self._eviction_queue.popleft()
            if cached.is_dirty:
                self._eviction_queue.append(cached)
                skipped += 1
                continue
            if cached.decoded_bytes:
                self.compact(cached)
            self._rows_bytes -= cached.counted_bytes
            cached.counted_bytes = 0
            entities = self._namespaces[cached.namespace]
            del entities[cached.id]
            if not entities:
                del self._namespaces[cached.namespace]
            for evicted in self._reads.values():
                evicted[cached.namespace, cached.id] = cached

    def _count_row(self, cached: CachedEntity) -> None:
        size = _ROW_OVERHEAD_BYTES + len(cached.id) + cached.body_bytes()
        self._rows_bytes += size - cached.counted_bytes
        cached.counted_bytes = size

    def _count_decoded(self, cached: CachedEntity, growth: int) -> None:
        cached.decoded_bytes += growth
        self._decoded_bytes += growth


class Scan:
    """The iterator of `EntityCache.scan`. It is a class, since mypyc has no asynchronous generators."""

    def __init__(self, cache: EntityCache, namespace: str, after: int) -> None:
        self._cache = cache
        self._namespace = namespace
        self._after = after
        self._has_begun = False

    def __aiter__(self) -> "Scan":
        return self

    async def __anext__(self) -> list[Scanned]:
        if not self._has_begun:
            self._has_begun = True
            await self._cache.rows_are_stored()
        page, self._after = await self._cache.page_after(self._namespace, self._after)
        if not self._after:
            raise StopAsyncIteration
        return page
