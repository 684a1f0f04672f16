"""What routes need from a store. Every write is part of the next commit."""

from typing import Protocol


class RouteStorage(Protocol):
    def append(self, route: str, table: str, batch: bytes) -> int:
        """Add to a table's journal. Returns a position, which is higher than any before it."""

    def batches(self, route: str, table: str) -> list[tuple[int, bytes]]:
        """A table's journal, oldest first, each batch after its position."""

    def trim(self, route: str, table: str, start: int, end: int) -> None:
        """Forget the batches of a table with start <= position < end."""

    def keep_tables(self, route: str, tables: list[str]) -> None:
        """Forget every other table of this route."""

    def definitions(self) -> dict[str, bytes]:
        """Each route that has a queue and state here, as it was last defined."""

    def define(self, route: str, definition: bytes | None) -> None:
        """Store a route's definition, or with None forget the route and its tables."""
