"""Tells an outage from the silence of a signal that is sent on change, by the intervals around it."""

from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headrace.twins.history.columns import Array

NEIGHBOURS: Final = 16  # the intervals on each side that a silence is compared with

_OUTAGE_US_MIN: Final = 5_000_000
_STEADY_INTERVALS_MIN: Final = 5
_STEADY_FACTOR: Final = 5
_UNSTEADY_FACTOR: Final = 50


def are_outages(intervals: Array) -> Array:
    """For each interval between samples, whether it is far longer than those on both its sides."""
    padding = np.full(NEIGHBOURS, np.nan)
    windows = np.sort(sliding_window_view(np.concatenate([padding, intervals, padding]), NEIGHBOURS))
    counts, rows = (~np.isnan(windows)).sum(axis=1), np.arange(len(windows))
    last = np.maximum(counts - 1, 0)
    short, long = windows[rows, last // 4], np.nan_to_num(windows[rows, last * 3 // 4])
    is_steady = (counts >= _STEADY_INTERVALS_MIN) & (long <= 2 * short)
    before, after = slice(0, len(intervals)), slice(NEIGHBOURS + 1, None)
    # One or two intervals say nothing of a rate: they may be the next outage.
    usual = np.where(counts >= _STEADY_INTERVALS_MIN, long, 0)
    has_many = np.maximum(counts[before], counts[after]) == NEIGHBOURS
    factor = np.select([is_steady[before] | is_steady[after], has_many], [_STEADY_FACTOR, _UNSTEADY_FACTOR])
    least = np.maximum(factor * np.maximum(usual[before], usual[after]), _OUTAGE_US_MIN)
    return np.asarray((factor > 0) & (intervals > least))
