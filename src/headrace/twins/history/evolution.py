"""What is stored of an entity's history besides its chunks, and the storage protocol for both."""

from collections.abc import Callable, Collection, Iterator
from typing import Final, Protocol, TypeVar

import msgspec

from headrace.twins.history.chunks import Chunk
from headrace.twins.history.totals import Slicing, Totals
from headrace.twins.model import DEFAULT_DATASET
from headrace.twins.times import parse_instant

T = TypeVar("T")
SeriesName = tuple[str, str | None]  # the attribute, and the datasetId

_INSTANCE_PREFIX: Final = "urn:ngsi-ld:Instance:"


class Tail(msgspec.Struct, array_like=True, gc=False):
    """Instances of one shape. Each is a MessagePack array: its time less its stamp, its stamp less `since`,
    and its packed value.
    """

    shape: bytes
    since: int
    count: int
    body: bytes


class SeriesHead(msgspec.Struct, array_like=True, gc=False):
    """The instances of one attribute that share a datasetId."""

    name: str
    dataset_id: str | None
    key: int
    next_number: int = 0
    last_row: int = 0
    tail: Tail | None = None  # its newest instances, if they are in no chunk yet

    def is_among(self, datasets: Collection[str] | None) -> bool:
        """None is all of them."""
        return datasets is None or (self.dataset_id or DEFAULT_DATASET) in datasets


class Evolution(msgspec.Struct, array_like=True):
    id: str
    types: list[str]
    created_at: int
    modified_at: int
    deleted_at: int | None = None
    has_lived: bool = False  # False for an entity that only the temporal API has written
    expires_at: str | None = None
    folded_before: int = 0  # its journal entries before this offset are in its chunks
    series: list[SeriesHead] = []

    def has_lapsed(self, now: int, oldest: int) -> bool:
        """Whether it expired (4.22), or holds nothing recorded since `oldest`."""
        if self.modified_at < oldest:
            return True
        return self.expires_at is not None and parse_instant(self.expires_at) <= now


def instance_id(key: int, number: int) -> str:
    return f"{_INSTANCE_PREFIX}{key:x}-{number}"


def parse_instance_id(text: str) -> tuple[int, int] | None:
    key, _, number = text.removeprefix(_INSTANCE_PREFIX).partition("-")
    try:
        parsed = int(key, 16), int(number)
    except ValueError:
        return None
    return parsed if instance_id(*parsed) == text and 0 <= parsed[1] < 2**62 else None


class HistoryReader(Protocol):
    """A consistent view, for use off the loop."""

    def evolutions(
        self, namespace: str, ids: Collection[str] | None, types: Collection[str], descending: bool
    ) -> Iterator[Evolution]:
        """In the order of their ids. With `types`, it may skip those that have none of them."""

    def chunks(self, key: int, by_stamp: bool, start: int, end: int, backwards: bool) -> Iterator[Chunk]:
        """Those whose times, or stamps, reach into [start, end): by rising minimum, or falling maximum."""

    def series_within(self, keys: list[int], by_stamp: bool, start: int, end: int, mark: bytes) -> set[int]:
        """Those for which `chunks` gives one whose encoding holds `mark`."""

    def totals(self, key: int, slicing: Slicing) -> Iterator[Totals] | None:
        """For each slice that holds an instance, in order. None leaves the adding to the caller."""


class HistoryStore(Protocol):
    """Writes join the current commit."""

    def tail_bytes_max(self) -> int:
        """For all the series of one evolution."""

    def evolution(self, namespace: str, entity_id: str) -> Evolution | None: ...
    def evolutions_of(self, namespace: str, ids: Collection[str]) -> list[Evolution]: ...
    def put_evolution(self, namespace: str, evolution: Evolution) -> None: ...
    def delete_evolution(self, namespace: str, entity_id: str) -> None: ...

    def evolutions_after(self, namespace: str, entity_id: str, limit: int) -> list[tuple[str, Evolution]]:
        """The next few in the order of namespace and id, each with its namespace."""

    def highest_key(self) -> int: ...
    def chunk_at(self, key: int, row: int) -> Chunk | None: ...
    def chunk_holding(self, key: int, number: int) -> Chunk | None: ...
    def has_chunks(self, key: int) -> bool: ...

    def put_chunks(self, chunks: list[tuple[int, Chunk]]) -> None:
        """Each with its series' key. A new chunk is given its `row`."""

    def delete_chunk(self, chunk: Chunk) -> None: ...

    def drop_series(self, key: int) -> None:
        """Leave its chunks to `sweep`."""

    def sweep(self, stamped_before: int) -> bool:
        """Delete a few chunks of dropped series, or wholly older than this. True if more may go."""

    async def read(self, query: Callable[[HistoryReader], T], timeout_s: float) -> T:
        """Raises `TimeoutError`."""
