"""How subscriptions reach the entities that relationships lead to, wherever those are held."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from headrace.twins.model.entity import Entity
from headrace.twins.state.links import Missed

T = TypeVar("T")


class LinkReader(Protocol):
    """`state.links.Links` is the one for a single shard, and describes these."""

    def get(self, namespace: str, entity_id: str) -> Entity | None: ...

    def attempt(self, work: Callable[[], T]) -> tuple[T, Missed]: ...

    async def complete(self, work: Callable[[], T]) -> T: ...
