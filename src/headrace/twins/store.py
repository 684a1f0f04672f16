"""What the twins ask of storage. Reads may wait; writes join the commit that is being gathered."""

from collections.abc import Iterable
from typing import Protocol

from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.model import Entity
from headrace.twins.packing import Revaluation


class EntityStore(Protocol):
    async def load(self, namespace: str, entity_ids: Iterable[str]) -> None:
        """Make `get` able to answer for these, until the caller next waits."""

    def is_loaded(self, namespace: str, entity_id: str) -> bool:
        """Whether `load` would have nothing to do."""

    def get(self, namespace: str, entity_id: str) -> Entity | None: ...

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        """As `get`, without decoding it."""

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        """None deletes it. Every later read sees the change."""

    def revalue(self, namespace: str, entity_id: str, change: Revaluation) -> None:
        """For what was just made of the entity's `packed` form. A crash may undo it until `write_out`."""

    def is_being_put(self, namespace: str, entity_id: str) -> bool:
        """Whether it waits for the commit, so that another `put` costs next to nothing."""

    def write_out(self, namespace: str, entity_id: str) -> None:
        """Have this commit store all that `revalue` did to the entity."""

    async def query(self, namespace: str, query: EntityQuery, timeout_s: float) -> Page:
        """Raises `TimeoutError` past its limit, as `matching_ids` does."""

    async def matching_ids(self, namespace: str, query: EntityQuery, timeout_s: float) -> list[str]:
        """Of all matches, in the order of creation, whatever the query's page."""

    async def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        """Rows of entity types, attribute, attribute type and count. An attribute of "" counts entities."""

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        """The moment, namespace and id of the entities that are the next to expire, in whole or in part."""
