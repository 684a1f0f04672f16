"""What runs of instances add up to, as records that can be merged. Each chunk stores one."""

from typing import Final

import numpy as np

from headrace.twins.history import columns as kinds
from headrace.twins.history import traits
from headrace.twins.history.columns import Array, Columns, run_lengths, run_starts

SUMMARY: Final = np.dtype(
    [
        ("first_time", "<i8"),
        ("last_time", "<i8"),
        ("count", "<i8"),  # of samples
        ("numbers", "<i8"),  # of the samples that count as numbers, which the rest is about
        ("contents", "<i8"),
        ("sum", "<f8"),
        ("squares", "<f8"),
        ("deviations", "<f8"),  # the sum of the squared distances from the mean
        ("min", "<f8"),
        ("max", "<f8"),
        # For time-weighted figures. Only a chunk's own summary has these, and merging drops them.
        ("first", "<f8"),
        ("last", "<f8"),
        ("area", "<f8"),  # each value times the microseconds until the next
        ("gap_max", "<i8"),
    ]
)

# The bits of `contents`.
HAS_FRACTION: Final = 1
HAS_NUMBER: Final = 2  # as opposed to text that spells one
HAS_PROPERTY: Final = 4  # as opposed to a relationship

_CONTENTS_OF_KIND: Final = np.zeros(kinds.NO_VALUE + 1, np.uint8)
_CONTENTS_OF_KIND[[kinds.FLOAT, kinds.BOXED_FLOAT, kinds.FLOAT_TEXT]] |= HAS_FRACTION
_CONTENTS_OF_KIND[: kinds.FLOAT_TEXT] |= HAS_NUMBER


def samples_of(columns: Columns, every_quality: bool = False) -> Columns:
    """The instances that an aggregate counts."""
    left_out = traits.DELETED if every_quality else traits.DELETED | traits.UNUSABLE
    if columns.objects is None and not any(traits.traits_of(shape) & left_out for shape in columns.shapes):
        return columns
    return columns.where((columns.traits() & left_out == 0) & (columns.kinds != kinds.NO_VALUE))


@np.errstate(all="ignore")  # what overflows is infinite, and is reported as having no result
def summarized(samples: Columns, starts: Array) -> Array:
    """One summary for each run that begins at one of `starts`. Within a run, times are in order."""
    found = np.zeros(len(starts), SUMMARY)
    counts = run_lengths(starts, len(samples))
    found["first_time"], found["last_time"] = samples.times[starts], samples.times[starts + counts - 1]
    found["count"] = number_counts = counts
    numbers, contents = samples.numbers, _CONTENTS_OF_KIND.take(samples.kinds)
    found["min"], found["max"] = np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts)
    missing = None if samples.objects is None else np.isnan(numbers)
    if missing is None:
        found["contents"] = np.bitwise_or.reduceat(contents, starts) | HAS_PROPERTY
    else:
        contents[samples.traits() & traits.RELATIONSHIP == 0] |= HAS_PROPERTY
        found["contents"] = np.bitwise_or.reduceat(contents, starts)
        number_counts = np.add.reduceat(~missing, starts, dtype=np.int64)
        numbers = np.where(missing, 0, numbers)
    found["numbers"] = number_counts
    found["sum"] = sums = np.add.reduceat(numbers, starts)
    found["squares"] = np.add.reduceat(numbers * numbers, starts)
    distances = numbers - np.repeat(sums / np.maximum(number_counts, 1), counts)
    if missing is not None:
        distances[missing] = 0
    found["deviations"] = np.add.reduceat(distances * distances, starts)
    return found


@np.errstate(all="ignore")
def chunk_summary(columns: Columns) -> bytes:
    """Empty if none of its instances counts."""
    samples = samples_of(columns)
    if not len(samples):
        return b""
    found, gaps = summarized(samples, np.zeros(1, np.intp)), np.diff(samples.times)
    found["first"], found["last"] = samples.numbers[0], samples.numbers[-1]
    found["area"], found["gap_max"] = (samples.numbers[:-1] * gaps).sum(), gaps.max(initial=0)
    return found.tobytes()


@np.errstate(all="ignore")
def merged(parts: Array, groups: Array) -> tuple[Array, Array]:
    """One summary for each distinct entry of `groups`, and those entries, in order."""
    if (groups[1:] > groups[:-1]).all():
        return parts, groups
    order = groups.argsort(kind="stable")
    parts, groups = parts[order], groups[order]
    starts = run_starts(groups)
    found = np.zeros(len(starts), SUMMARY)
    for name in ("count", "numbers", "sum", "squares"):
        found[name] = np.add.reduceat(parts[name], starts)
    found["first_time"] = np.minimum.reduceat(parts["first_time"], starts)
    found["last_time"] = np.maximum.reduceat(parts["last_time"], starts)
    found["contents"] = np.bitwise_or.reduceat(parts["contents"], starts)
    found["min"], found["max"] = (
        np.fmin.reduceat(parts["min"], starts),
        np.fmax.reduceat(parts["max"], starts),
    )
    # Each part was measured from its own mean, which keeps the digits of a small spread.
    means = np.repeat(found["sum"] / np.maximum(found["numbers"], 1), run_lengths(starts, len(parts)))
    shifts = np.where(parts["numbers"], parts["sum"] / parts["numbers"] - means, 0)
    found["deviations"] = np.add.reduceat(parts["deviations"] + shifts * shifts * parts["numbers"], starts)
    return found, groups[starts]
