"""What a lookup asks of the twins."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from headrace.core.gate import Action
from headrace.twins.model.entity import VALUE_MEMBER, Entity, Instance, find_instance
from headrace.twins.model.jsonld.context import CORE

# An attribute's IRI, and the name of one of its members or sub-attributes. "" is its value.
Selector = tuple[str, str]
Selectors = tuple[Selector, ...]
FetchTwin = Callable[[str, str, Selectors], Awaitable[list[Any]]]  # as `TwinReads.read`, but it waits

_PLAIN_MEMBERS = ("unitCode", "observedAt")


class TwinReads(Protocol):
    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        """A value or None for each selector, or an empty list if there is no such twin.

        None says that it is being fetched; ask again at `on_loaded`.
        """


class NoTwins:
    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        return []


class FetchedTwins:
    """The twins of a dry run. Those that a lookup asks for are available after `fetch_wanted`."""

    def __init__(self, fetch_twin: FetchTwin) -> None:
        self._fetch_twin = fetch_twin
        self._values: dict[tuple[str, str, Selectors], list[Any]] = {}
        self._wanted: dict[tuple[str, str, Selectors], None] = {}

    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        values = self._values.get(question := (namespace, entity_id, selectors))
        if values is None:
            self._wanted[question] = None
        return values

    async def fetch_wanted(self) -> None:
        wanted, self._wanted = self._wanted, {}
        for question in wanted:
            self._values[question] = await self._fetch_twin(*question)


def selection(entity: Entity | None, selectors: Selectors) -> list[Any]:
    """What `TwinReads.read` answers for that entity."""
    if entity is None:
        return []
    found = [(find_instance(entity["attrs"].get(name, []), None), member) for name, member in selectors]
    return [None if instance is None else selected(instance, member) for instance, member in found]


def selected(instance: Instance, member: str) -> Any:
    if member in _PLAIN_MEMBERS:
        return instance.get(member)
    found = (
        find_instance(instance.get("attrs", {}).get(CORE.expand(member), []), None) if member else instance
    )
    return None if found is None else found[VALUE_MEMBER[found["type"]]]
