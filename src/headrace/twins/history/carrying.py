"""Carries a series' value from each bucket that has a sample into those that follow."""

from typing import Any

import numpy as np

from headrace.core.functions import Functions
from headrace.core.holds import (
    NO_VALUE,
    carried_figure,
    hold_lengths,
    rises,
    state_code,
    times_by_state,
    weighted,
)
from headrace.twins.history.cells import Cells, number_cells, with_objects
from headrace.twins.history.columns import Array
from headrace.twins.history.summaries import LACKS_HOLDS, LACKS_RISE, LACKS_STATES, Summaries

_UNKNOWN_IF = {
    **dict.fromkeys(("twavg", "integral", "coverage"), LACKS_HOLDS),
    "timeInState": LACKS_HOLDS | LACKS_STATES,
    "increase": LACKS_RISE,
    "changes": 0,
}


class CarriedValues:
    """The values that hold within buckets, where bucket `i` lasts from `since[i]` to `until[i]`.

    `summaries` are those before the first bucket, and then one for each of the buckets at `places`.
    """

    def __init__(
        self, summaries: Summaries, places: Array, since: Array, until: Array, functions: Functions
    ) -> None:
        rows, gap_max_us = summaries.rows, functions.gap_max_us
        self._summaries, self._places, self._functions = summaries, places, functions
        self._count, self._first = len(since), len(rows) - len(places)
        self._own = own = rows[self._first :]
        # What holds as each bucket begins, until its first instance.
        earlier = self._first + places.searchsorted(np.arange(len(since)))
        self._lead_codes = np.append(NO_VALUE, rows["holding"])[earlier]
        times, lead_until = np.append(0, rows["last_time"])[earlier], until.copy()
        lead_until[places] = np.minimum(until[places], own["first_time"])
        self._leads = hold_lengths(times, self._lead_codes, since, lead_until, gap_max_us)
        self._tails = hold_lengths(own["last_time"], own["holding"], since[places], until[places], gap_max_us)

    @property
    def holds_at_start(self) -> Array:
        return np.asarray(self._leads > 0)

    @np.errstate(all="ignore")
    def figures(self, lengths: Array) -> dict[str, Cells]:
        """`lengths` are those of the whole buckets."""
        functions, totals, found = self._functions, self._totals(lengths), {}
        contents = self._spread(self._own["contents"])
        for name in filter(_UNKNOWN_IF.__contains__, functions.names):
            is_known = contents & _UNKNOWN_IF[name] == 0
            if name == "timeInState" and functions.state is None:
                found[name] = with_objects(
                    number_cells(np.full(self._count, np.nan)), self._by_state(is_known)
                )
            else:
                figures = np.where(is_known, carried_figure(name, totals, functions), np.nan)
                found[name] = number_cells(figures, name == "changes")
        return found

    def _totals(self, lengths: Array) -> dict[str, Array]:
        own, functions = self._own, self._functions
        areas, covered = weighted(self._lead_codes, self._leads)
        tail_areas, tails_covered = weighted(own["holding"], self._tails)
        totals = {
            "length": lengths,
            "count": self._spread(own["count"]),
            "numbers": self._spread(own["numbers"]),
            "area": areas + self._spread(own["area"] + tail_areas),
            "covered": covered + self._spread(own["covered"] + tails_covered),
            "held": self._leads + self._spread(own["held"] + self._tails),
        }
        if functions.has("increase"):
            before, is_step = self._before("last_number", "numbers")
            steps = np.where(is_step, rises(before, own["first_number"], functions.rollover), 0)
            totals["rise"] = self._spread(own["rise"] + steps)
        if functions.has("changes"):
            before, is_step = self._before("last", "count")
            totals["changes"] = self._spread(own["changes"] + (is_step & (before != own["first"])))
        if functions.state is not None:
            buckets, codes, spans = self._holds()
            is_wanted = codes == state_code(functions.state)
            totals["in_state"] = np.bincount(buckets[is_wanted], spans[is_wanted], self._count)
        return totals

    def _before(self, field: str, count_field: str) -> tuple[Array, Array]:
        """For each own summary: that field of the last earlier one that has it, and whether both do."""
        rows = self._summaries.rows
        is_present = rows[count_field] > 0
        latest = np.maximum.accumulate(np.where(is_present, np.arange(len(rows)), -1))
        earlier = np.append(-1, latest)[self._first : -1]
        return rows[field][earlier], (earlier >= 0) & is_present[self._first :]

    def _holds(self) -> tuple[Array, Array, Array]:
        """For each hold: its bucket, its state code and its length."""
        inner = self._summaries.states[self._summaries.states["row"] >= self._first]
        return (
            np.concatenate((np.arange(self._count), self._places, self._places[inner["row"] - self._first])),
            np.concatenate((self._lead_codes, self._own["holding"], inner["code"])),
            np.concatenate((self._leads, self._tails, inner["length"])),
        )

    def _by_state(self, is_known: Array) -> list[Any]:
        buckets, codes, spans = self._holds()
        rows = (spans > 0) & is_known[buckets]
        lengths: list[dict[int, int]] = [{} for _ in range(self._count)]
        for bucket, code, span in zip(
            *(each[rows].tolist() for each in (buckets, codes, spans)), strict=True
        ):
            lengths[bucket][code] = lengths[bucket].get(code, 0) + span
        return [times_by_state(each, self._summaries.values, self._functions) for each in lengths]

    def _spread(self, own: Array) -> Array:
        found = np.zeros(self._count, own.dtype)
        found[self._places] = own
        return found
