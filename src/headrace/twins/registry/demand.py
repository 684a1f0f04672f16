"""Matches what a request or a subscription asks for (a `Demand`) against registrations (5.12)."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from headrace.twins.model.errors import TooComplexQuery
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.logic import Or
from headrace.twins.query.time_range import TimeRange
from headrace.twins.query.types import TypeSelection
from headrace.twins.registry.conditions import Conditions
from headrace.twins.registry.registration import Offer, Registration

_log = logging.getLogger(__name__)


@dataclass
class Demand:
    """Whatever is empty or None asks for anything."""

    selectors: list[Selector] = field(default_factory=list)
    attrs: frozenset[str] = frozenset()
    conditions: EntityQuery = field(default_factory=EntityQuery)  # for its `geo`, `scope` and `csf`
    dataset_ids: Collection[str] | None = None
    time_range: TimeRange | None = None
    # Discovery wants only what a registration states. Forwarding also tries those that do not say.
    stated_only: bool = False
    # A request is refused if its conditions take too long. A subscription must not fail others' writes.
    subscription_id: str | None = None
    _has_warned: bool = field(default=False, init=False)

    def offers(self, registration: Registration) -> list[Offer]:
        offers = [offer for offer in registration.offers if self._wants(offer)]
        return offers if offers and self._admits(registration) else []

    def _wants(self, offer: Offer) -> bool:
        if self.attrs and offer.attrs and self.attrs.isdisjoint(offer.attrs):
            return False
        return not self.selectors or any(meets(offer, selector) for selector in self.selectors)

    def _admits(self, registration: Registration) -> bool:
        datasets = registration.dataset_ids
        if self.dataset_ids and datasets and datasets.isdisjoint(self.dataset_ids):
            return False
        try:
            return self._fits_time(registration) and self._conditions.admit(registration)
        except TooComplexQuery as error:
            if self.subscription_id is None:
                raise
            if not self._has_warned:
                self._has_warned = True
                _log.warning("subscription %s: registrations are left out: %s", self.subscription_id, error)
            return False

    def _fits_time(self, registration: Registration) -> bool:
        """5.9.1: a registration with intervals is for history alone."""
        time_range = self.time_range
        if time_range is None or not registration.intervals:
            return not registration.intervals and (time_range is None or not self.stated_only)
        name = "observationInterval" if time_range.time_property == "observedAt" else "managementInterval"
        return name in registration.intervals and time_range.overlaps(*registration.intervals[name])

    @cached_property
    def _conditions(self) -> Conditions:
        return Conditions(self.conditions, self.stated_only)


def demand_of(query: EntityQuery) -> Demand:
    return Demand(query.selectors, query.attrs, query)


def meets(offer: Offer, selector: Selector) -> bool:
    if offer.types and selector.types is not None and not selector.types.matches(offer.types):
        return False
    if selector.ids:
        return offer.id in selector.ids if offer.id else any(map(offer.has_id, selector.ids))
    return offer.id is None or selector.pattern is None or selector.pattern(offer.id)


def any_of(types: Collection[str]) -> TypeSelection | None:
    return TypeSelection(Or(list(types))) if types else None
