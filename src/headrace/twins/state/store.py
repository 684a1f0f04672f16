"""What the entity cache asks of storage: one row for each entity, numbered in the order of creation."""

import zlib
from collections.abc import Collection
from typing import Final, Protocol

PAGE_BYTES: Final = 1 << 20  # `read_after` stops at the row that passes this


class EntityRow:
    def __init__(self, number: int, namespace: str, entity_id: str, ranks: bytes, body: bytes) -> None:
        self.number = number
        self.namespace = namespace
        self.id = entity_id
        self.ranks = ranks  # MessagePack of the ranks (see `core.reading.rank`) that times do not imply
        self.body = body  # the packed entity
        self.due: int | None = None  # when it, or a part of it, expires; only for writing

    def checksum(self) -> int:
        key = f"{self.namespace}\0{self.id}".encode(errors="surrogatepass")
        return zlib.crc32(self.body, zlib.crc32(self.ranks, zlib.crc32(key)))


class EntityStore(Protocol):
    """Reads see all that was written, committed or not. Writes join the commit that is being gathered."""

    def is_remote(self) -> bool:
        """Whether `read` costs a round trip."""

    def last_number(self) -> int: ...

    def entity_counts(self) -> dict[str, int]:
        """The number of entities in each namespace."""

    def read(self, namespace: str, entity_id: str) -> EntityRow | None: ...

    async def read_many(self, namespace: str, entity_ids: Collection[str]) -> list[EntityRow]: ...

    async def read_after(self, namespace: str, number: int, count_max: int) -> list[EntityRow]:
        """The next rows by number; fewer if they are large. Empty only at the end."""

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        """The expiry time, namespace and id of the next entities to expire, in whole or in part."""

    def write(self, deleted: list[int], inserted: list[EntityRow], updated: list[EntityRow]) -> None: ...
