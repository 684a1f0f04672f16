"""The functions that look only at a bucket's own samples."""

from collections.abc import Collection
from fractions import Fraction
from itertools import pairwise
from typing import Final

import numpy as np

from headrace.core.holds import numbers_of
from headrace.twins.history.buckets import Buckets
from headrace.twins.history.cells import Cells, cells_of_codes, number_cells, with_objects
from headrace.twins.history.columns import EXACT_INTEGER_MAX, Array
from headrace.twins.history.samples import HAS_FRACTION, samples_of
from headrace.twins.model.errors import TooManyResults

PERCENTILE_VALUES_MAX: Final = 10_000_000

_FIELD_OF: Final = {"sum": "sum", "min": "min", "max": "max", "sumsq": "squares"}
_SORTED_AT_ONCE: Final = 100_000


def own_figures(buckets: Buckets, names: Collection[str]) -> dict[str, Cells]:
    """Evaluates NGSI-LD's numeric methods, `first` and `last`. `stddev` is that of the population."""
    found = {name: _figure(name, buckets) for name in names}
    if inexact := [name for name in names if _would_round(name, buckets.summaries.rows)]:
        for name, exact in buckets.by_value(True, inexact).items():
            found[name] = with_objects(found[name], exact)
    return found


def percentiles(buckets: Buckets, ranks: dict[str, Fraction]) -> dict[str, Cells]:
    """Interpolated between the two nearest values. A bucket that is coarse has none."""
    if not ranks:
        return {}
    is_coarse = buckets.is_coarse()
    counts = np.where(is_coarse, 0, buckets.summaries.rows["numbers"])
    if counts.max(initial=0) > PERCENTILE_VALUES_MAX:
        raise TooManyResults(
            f"a percentile takes {PERCENTILE_VALUES_MAX} values at most; use shorter buckets"
        )
    found = {name: np.full(len(counts), np.nan) for name in ranks}
    ends = counts.cumsum()
    waiting: list[Array] = []
    taken = used = done = 0  # numbers that are read, those that are not waiting, and whole buckets
    for part in buckets.source.instances(buckets.span):
        numbers = numbers_of(samples_of(part, buckets.source.every_quality).codes)
        is_wanted = ~np.isnan(numbers)
        if buckets.coarse.width_us:
            is_wanted &= ~is_coarse[
                buckets.starts.searchsorted(buckets.coarse.floor(part.times), "right") - 1
            ]
        waiting.append(numbers[is_wanted])
        taken += len(waiting[-1])
        whole = int(ends.searchsorted(taken, "right"))
        if whole > done and (taken - used >= _SORTED_AT_ONCE or whole == len(ends)):
            every, rows = np.concatenate(waiting), done + counts[done:whole].nonzero()[0]
            edges = np.append(0, ends[rows] - used)
            for first, end in pairwise(edges.tolist()):
                every[first:end].sort()
            for name, rank in ranks.items():
                found[name][rows] = _at_rank(every, edges[:-1], counts[rows], float(rank))
            waiting, used, done = [every[edges[-1] :]], used + int(edges[-1]), whole
    return {name: number_cells(numbers) for name, numbers in found.items()}


@np.errstate(all="ignore")
def _at_rank(ordered: Array, starts: Array, counts: Array, rank: float) -> Array:
    shares, places = np.modf(rank * (counts - 1))
    rows = starts + places.astype(np.int64)
    below, above = ordered[rows], ordered[rows + (shares > 0)]
    return np.asarray(below + (above - below) * shares)


@np.errstate(all="ignore")
def _figure(name: str, buckets: Buckets) -> Cells:
    rows = buckets.summaries.rows
    if name == "totalCount":
        return number_cells(rows["count"], True)
    counts, is_whole = rows["numbers"], rows["contents"] & HAS_FRACTION == 0
    if name in ("first", "last"):
        return cells_of_codes(rows[name], buckets.summaries.values, is_whole)
    if name in _FIELD_OF:
        return number_cells(np.where(counts > 0, rows[_FIELD_OF[name]], np.nan), is_whole)
    return number_cells(rows["sum"] / counts if name == "avg" else np.sqrt(rows["deviations"] / counts))


@np.errstate(all="ignore")
def _would_round(name: str, rows: Array) -> bool:
    """Integers stay exact, so those that a double would round are added as they are."""
    if name == "totalCount":
        return False
    sizes = np.fmax(-rows["min"], rows["max"])
    if name in ("sum", "sumsq"):
        totals = sizes * rows["numbers"] if name == "sum" else rows["squares"]
        sizes = np.where(rows["contents"] & HAS_FRACTION, sizes, totals)
    return bool((sizes >= EXACT_INTEGER_MAX).any())
