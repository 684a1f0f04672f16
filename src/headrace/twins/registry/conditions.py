"""Tries a demand's geoquery, scope query and `csf` on registrations. This runs on the event loop."""

import time
from typing import Final

from headrace.twins.model.errors import TooComplexQuery
from headrace.twins.model.geometry import load_libraries
from headrace.twins.query.budget import SECONDS_MAX
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.query.q_match import compile_q
from headrace.twins.registry.registration import Registration

# More than an ordinary condition takes, so that no registry is too large for one.
_SECONDS_FOR_EACH: Final = 0.0005


class Conditions:
    """All the registrations that it is tried on share one budget of processor time."""

    def __init__(self, query: EntityQuery, stated_only: bool) -> None:
        self._geo = query.geo
        self._scope = query.scope
        self._csf = None if query.csf is None else compile_q(query.csf, check_time=self._check_time)
        self._stated_only = stated_only
        self._left_s = SECONDS_MAX
        self._ends_at = 0.0

    def admit(self, registration: Registration) -> bool:
        """Raises `TooComplexQuery` once the budget is spent."""
        if self._geo is None and self._scope is None and self._csf is None:
            return True
        if self._geo is not None and registration.areas:
            load_libraries()
        self._ends_at = time.thread_time() + min(self._left_s + _SECONDS_FOR_EACH, SECONDS_MAX)
        try:
            self._check_time()
            return (
                self._fits_area(registration)
                and self._fits_scope(registration)
                and (self._csf is None or self._csf(registration.as_entity()))
            )
        finally:
            self._left_s = self._ends_at - time.thread_time()

    def _fits_area(self, registration: Registration) -> bool:
        if self._geo is None:
            return True
        area = registration.areas.get(self._geo.attribute)
        return not self._stated_only if area is None else self._geo.may_match_inside(area)

    def _fits_scope(self, registration: Registration) -> bool:
        if self._scope is None or not (registration.scopes or self._stated_only):
            return True
        return self._scope.matches(registration.scopes)

    def _check_time(self) -> None:
        if time.thread_time() > self._ends_at:
            raise TooComplexQuery(
                f"csf, geoQ, scopeQ: trying them on the registrations takes more than {SECONDS_MAX} s"
            )
