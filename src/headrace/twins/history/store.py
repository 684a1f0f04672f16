"""What history stores, and its storage protocol: a record for each entity, blocks, and a shard's state."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, TypeVar

import msgspec

from headrace.twins.history.blocks import Block, BlockInfo
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST
from headrace.twins.model.checksums import checked_body, with_crc

T = TypeVar("T")
SeriesName = tuple[str, str | None]  # the attribute, and the datasetId

# A shard numbers its series and its blocks within a range of its own.
NUMBERS_PER_SHARD: Final = 1 << 52
MODIFIED_LAG_MAX_US: Final = 6 * 3_600_000_000


class EntityHistory(msgspec.Struct, array_like=True, gc=False):
    id: str
    types: list[str]
    created_at: int
    modified_at: int
    deleted_at: int | None = None
    has_lived: bool = False  # False for an entity that only the temporal API has written
    expires_at: str | None = None
    series: list[tuple[str, str | None, int]] = []  # the attribute, the datasetId, and the key in blocks
    lags: bool = False  # it may have instances that are newer than `modified_at`, by up to the limit above
    tiers: list[tuple[int, int, int]] = []  # a series' key, a width of buckets, and their key in blocks


class ShardState(msgspec.Struct, array_like=True):
    flushed_before: int = 0  # the journal's entries before this offset are in blocks
    last_key: int = 0
    last_block: int = 0
    dropped_keys: list[int] = []  # of deleted series that may still have instances in blocks
    rolled_up_before: int = FAR_PAST  # every bucket of every tier ends by then


class Bounds(NamedTuple):
    """Which blocks matter: those with a time in [start, end), and a stamp from `stamped_from` on."""

    start: int = FAR_PAST
    end: int = FAR_FUTURE
    stamped_from: int = FAR_PAST


class SegmentInfo(NamedTuple):
    """A segment is pages that were written together, in the order of their series."""

    segment: int
    weight: int
    series: int


@dataclass
class Update:
    """What one step of maintenance changes. An entity's record is None where it is deleted."""

    state: ShardState | None = None
    entities: dict[tuple[str, str], EntityHistory | None] = field(default_factory=dict)  # by namespace and id
    added: list[Block] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)
    # The ranges of time whose buckets it adds to, each with its namespace and id. They are not stored.
    rolled_up: list[tuple[str, str, int, int]] = field(default_factory=list)


class HistoryReader(Protocol):
    """A consistent view of one shard, for use off the loop."""

    check: Callable[[], None]  # call it every few milliseconds of work, so that reads take turns

    def state(self) -> ShardState: ...

    def entities(
        self,
        namespace: str,
        ids: Collection[str] | None,
        types: Collection[str],
        after: str,
        descending: bool,
    ) -> Iterator[EntityHistory]:
        """The records with ids above `after`, in order. With `types`, it may skip those of other types."""

    def entities_after(self, namespace: str, entity_id: str, limit: int) -> list[tuple[str, EntityHistory]]:
        """The next records in the order of namespace and id, each with its namespace."""

    def chunks(self, key: int, bounds: Bounds, backwards: bool = False) -> Iterator[BlockInfo]:
        """The series' chunks that begin within the bounds, and the last one that begins before, in order."""

    def chunks_of(self, keys: list[int], bounds: Bounds, limit: int) -> list[BlockInfo]:
        """The same for many series, in any order."""

    def pages(self, key_min: int, key_max: int, bounds: Bounds) -> list[BlockInfo]:
        """The pages that may hold a series in that range of keys."""

    def segments(self) -> list[SegmentInfo]: ...

    def pages_of(self, segments: list[int], limit: int) -> list[BlockInfo]:
        """The first pages of these segments, by `key_min`."""

    def stamped_before(self, wholly: int, partly: int, limit: int) -> list[BlockInfo]:
        """Blocks in which every stamp is before `wholly`, or some stamp is before `partly`."""

    def data(self, ids: list[int]) -> dict[int, bytes]: ...


class HistoryStore(Protocol):
    def apply(self, update: Update) -> None:
        """As part of the current commit."""

    def quick_reader(self) -> HistoryReader:
        """For a few rows, since it blocks the loop. It sees what is not yet committed."""

    async def read(self, query: Callable[[HistoryReader], T], limit_s: float) -> T:
        """In a thread, over all that was applied before. Raises `TimeoutError` once it has run that long."""


_encode: Final = msgspec.msgpack.Encoder().encode
_decode_entity: Final = msgspec.msgpack.Decoder(EntityHistory).decode


def encode_record(record: EntityHistory | ShardState) -> bytes:
    return with_crc(_encode(record))


def decode_entity(data: bytes) -> EntityHistory:
    return _decode_entity(checked_body(data, "the record of an entity's history"))


def decode_state(data: bytes) -> ShardState:
    return msgspec.msgpack.decode(checked_body(data, "the state of history"), type=ShardState)
