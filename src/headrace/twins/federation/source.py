"""One context source, as far as it matches one request.

Nothing outside its offers is sent to it or taken from it (4.3.6.1).
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Final

from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import Conflict
from headrace.twins.query.entity_query import Selector
from headrace.twins.registry.demand import any_of, meets
from headrace.twins.registry.registration import Offer, Registration, SourceRoute

# Past this many, a source is asked for the whole type, and the answer is cut down here.
IDS_MAX: Final = 50


class ContextSource:
    def __init__(self, route: SourceRoute, offers: list[Offer]) -> None:
        self.route = route
        self.mode = route.mode
        self.operations = route.operations
        self.offers = offers
        self.registration_id = offers[0].registration.id

    @cached_property
    def registrations(self) -> list[Registration]:
        return list({offer.registration.id: offer.registration for offer in self.offers}.values())

    @cached_property
    def attrs(self) -> frozenset[str]:
        """All that it offers. Empty where it offers whole entities."""
        return _attributes(self.offers)

    @property
    def types(self) -> set[str]:
        return {name for offer in self.offers for name in offer.types or ["*"]}

    def share(self, names: Collection[str]) -> list[str]:
        return [name for name in names if not self.attrs or name in self.attrs]

    def narrowed(self, selector: Selector) -> Selector | None:
        """What to ask this source for. None where the selector meets none of its offers."""
        offers = [offer for offer in self.offers if meets(offer, selector)]
        if not offers:
            return None
        types = selector.types
        if all(offer.types for offer in offers) and (types is None or types.is_plain):
            offered = {name for offer in offers for name in offer.types}
            types = any_of(sorted(offered & types.names if types and types.names else offered))
        ids = [entity_id for entity_id in selector.ids if self.offers_of(entity_id)]
        if not ids and len(offers) <= IDS_MAX and all(offer.id for offer in offers):
            return Selector(types, [offer.id for offer in offers if offer.id])
        patterns = {offer.id_pattern for offer in offers}
        offered_pattern = patterns.pop() if len(patterns) == 1 and not ids else None
        return Selector(types, ids, selector.id_pattern or offered_pattern)

    def to_ask(self, selectors: list[Selector]) -> list[Selector]:
        """The selectors to send to the source, one for each request."""
        sources = (
            [ContextSource(self.route, [offer]) for offer in self.offers] if self.route.is_agent else [self]
        )
        asked = (source.narrowed(selector) for source in sources for selector in selectors or [Selector()])
        return list(filter(None, asked))

    def exactly(self, selectors: list[Selector]) -> Iterator[Selector]:
        """Selectors that stay strictly within the offers, since a deletion cannot be filtered afterwards."""
        for selector in selectors:
            for offer in self.offers:
                narrowed = ContextSource(self.route, [offer]).narrowed(selector)
                if narrowed and not narrowed.ids and offer.id_pattern not in (None, narrowed.id_pattern):
                    raise Conflict(
                        f"idPattern cannot be combined with that of {offer.registration.id}; name the ids"
                    )
                if narrowed is not None:
                    yield narrowed

    def offers_for(self, entity: Entity) -> list[Offer]:
        return [offer for offer in self.offers_of(entity["id"]) if offer.has_entity(entity)]

    def restricted(self, entity: Entity) -> Entity | None:
        """The part of an entity from this source that was registered."""
        offers = self.offers_for(entity)
        if not offers:
            return None
        names = _attributes(offers)
        return (
            {**entity, "attrs": {k: v for k, v in entity["attrs"].items() if k in names}} if names else entity
        )

    def offers_of(self, entity_id: str) -> list[Offer]:
        by_id = self._by_id
        return by_id.get(entity_id, []) + [offer for offer in by_id.get(None, ()) if offer.has_id(entity_id)]

    @cached_property
    def _by_id(self) -> dict[str | None, list[Offer]]:
        by_id: dict[str | None, list[Offer]] = {}
        for offer in self.offers:
            by_id.setdefault(offer.id, []).append(offer)
        return by_id


def sources_of(offers: Iterable[Offer]) -> list[ContextSource]:
    by_route: dict[SourceRoute, list[Offer]] = {}
    for offer in offers:
        by_route.setdefault(offer.registration.route, []).append(offer)
    return [ContextSource(route, found) for route, found in by_route.items()]


def _attributes(offers: list[Offer]) -> frozenset[str]:
    if all(offer.attrs for offer in offers):
        return frozenset(name for offer in offers for name in offer.attrs)
    return frozenset()
