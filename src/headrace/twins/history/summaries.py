"""What runs of samples add up to, as records that can be merged. Chunks and tiers store them.

A summary covers only the time from its first instance to its last. What holds from there until the next run
is added when the two are merged, so a stored summary serves any calendar.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np

from headrace.core.functions import NO_GAP_LIMIT
from headrace.core.holds import NO_VALUE, STATES_MAX, hold_lengths, numbers_of, rises, weighted
from headrace.twins.history.columns import Array, Columns, run_lengths, run_starts
from headrace.twins.history.samples import Samples, samples_of

SUMMARY: Final = np.dtype(
    [
        ("first_time", "<i8"),  # of any instance, counted or not
        ("last_time", "<i8"),
        ("count", "<i8"),  # of the samples that count
        ("numbers", "<i8"),  # of those that count as numbers
        ("contents", "<i8"),
        ("sum", "<f8"),
        ("squares", "<f8"),
        ("deviations", "<f8"),  # the sum of the squared distances from the mean
        ("min", "<f8"),
        ("max", "<f8"),
        ("holding", "<i8"),  # the state code of the last instance
        ("held", "<i8"),  # the microseconds for which a value held
        ("covered", "<i8"),  # those for which a number did
        ("area", "<f8"),  # each number times its microseconds
        ("gap_max", "<i8"),  # the longest hold
        ("first", "<i8"),  # the state code of the first sample that counts
        ("last", "<i8"),
        ("changes", "<i8"),
        ("first_number", "<f8"),
        ("last_number", "<f8"),
        ("rise", "<f8"),  # of a counter
        ("falls", "<i8"),
    ]
)
STATE_TIME: Final = np.dtype([("row", "<i8"), ("code", "<i8"), ("length", "<i8")])

# The bits of `contents`, after those of samples. Each says what a stored summary is unable to tell.
LACKS_STATES: Final = 8
LACKS_VALUES: Final = 16  # what the codes of its first and last value stand for
LACKS_HOLDS: Final = 32  # under a `maxGap` that is shorter than its longest hold
LACKS_RISE: Final = 64  # with a `rollover`, if the counter fell within it

_NO_STATES: Final = np.zeros(0, STATE_TIME)
_STORED_STATES_MAX: Final = 16
_STORED_VALUE_BYTES_MAX: Final = 256
_HOLD_TOTALS: Final = ("held", "covered", "area")
_STEP_TOTALS: Final = ("changes", "rise", "falls")
_BEFORE_ALL: Final = -(2**61)


class SummaryOptions(NamedTuple):
    """Which fields to work out, besides counts, sums and bounds, and by which options."""

    spread: bool = True  # `squares` and `deviations`
    holds: bool = True  # from `held` to `gap_max`
    steps: bool = True  # from `first` to `falls`
    values: bool = True  # what `first` and `last` stand for
    states: int = STATES_MAX  # the most states of a run whose times are wanted
    only_state: int | None = None  # the code of the only state that matters
    gap_max_us: int = NO_GAP_LIMIT
    rollover: float | None = None


class Summaries(NamedTuple):
    rows: Array
    states: Array = _NO_STATES  # for how long each state held in each row
    values: dict[int, Any] = {}  # as those of samples

    def where(self, mask: Array) -> "Summaries":
        return self if mask.all() else self.taken(mask.nonzero()[0])

    def taken(self, order: Array) -> "Summaries":
        places = np.full(len(self.rows), -1)
        places[order] = np.arange(len(order))
        states = self.states.copy()
        states["row"] = places[states["row"]]
        return Summaries(self.rows.take(order), states[states["row"] >= 0], self.values)


NO_SUMMARIES: Final = Summaries(np.zeros(0, SUMMARY))
_STORED: Final = SummaryOptions(states=_STORED_STATES_MAX)


@np.errstate(all="ignore")  # what overflows is infinite, and is reported as having no result
def summarized(samples: Samples, starts: Array, needs: SummaryOptions = _STORED) -> Summaries:
    """One summary for each run that begins at one of `starts`."""
    times, codes = samples.times, samples.codes
    found = np.zeros(len(starts), SUMMARY)
    lengths = run_lengths(starts, len(times))
    ends = starts + lengths - 1
    found["first_time"], found["last_time"], found["holding"] = times[starts], times[ends], codes[ends]
    found["contents"] = np.bitwise_or.reduceat(samples.contents, starts)
    numbers = addends = numbers_of(codes)
    found["min"], found["max"] = np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts)
    found["count"] = found["numbers"] = lengths
    if has_missing := (missing := np.isnan(numbers)).any():
        found["count"] = np.add.reduceat(codes != NO_VALUE, starts, dtype=np.int64)
        found["numbers"] = np.add.reduceat(~missing, starts, dtype=np.int64)
        addends = np.where(missing, 0, numbers)
    found["sum"] = np.add.reduceat(addends, starts)
    if needs.spread:
        found["squares"] = np.add.reduceat(addends * addends, starts)
        distances = addends - np.repeat(found["sum"] / np.maximum(found["numbers"], 1), lengths)
        if has_missing:
            distances[missing] = 0
        found["deviations"] = np.add.reduceat(distances * distances, starts)
    states = _NO_STATES
    if needs.holds:
        holds = _add_holds(found, starts, times, times, codes, needs)
        if needs.states:
            states = _state_times(found, np.repeat(np.arange(len(starts)), lengths), codes, holds, needs)
    if needs.steps:
        _add_steps(found, starts, (codes, codes), (numbers, numbers), needs)
    return Summaries(found, states, samples.values)


def joined(parts: Sequence[Summaries]) -> Summaries:
    """Concatenates them in the order of time."""
    parts = [part for part in parts if len(part.rows)] or [NO_SUMMARIES]
    every = parts[0]
    if len(parts) > 1:
        states = np.concatenate([part.states for part in parts])
        offsets = np.cumsum([0, *(len(part.rows) for part in parts[:-1])])
        states["row"] += np.repeat(offsets, [len(part.states) for part in parts])
        values = {code: value for part in parts for code, value in part.values.items()}
        rows = np.concatenate([part.rows.view(np.uint8) for part in parts]).view(SUMMARY)  # far quicker
        every = Summaries(rows, states, values)
    firsts, lasts = every.rows["first_time"], every.rows["last_time"]
    return every if (firsts[1:] >= lasts[:-1]).all() else every.taken(np.lexsort((lasts, firsts)))


@np.errstate(all="ignore")
def merged(parts: Summaries, starts: Array, needs: SummaryOptions = _STORED) -> Summaries:
    """One summary for each run of `parts`, which are in order, that begins at one of `starts`."""
    if len(starts) == len(parts.rows):
        return parts
    rows, states, values = _without_overlaps(parts)
    found, lengths = np.zeros(len(starts), SUMMARY), run_lengths(starts, len(rows))
    for name in ("count", "numbers", "sum", "squares", *_HOLD_TOTALS, *_STEP_TOTALS):
        found[name] = np.add.reduceat(rows[name], starts)
    for name, merge in (
        *(("min", np.fmin), ("max", np.fmax), ("gap_max", np.maximum), ("contents", np.bitwise_or)),
        *(("first_time", np.minimum), ("last_time", np.maximum)),
    ):
        found[name] = merge.reduceat(rows[name], starts)
    found["holding"] = rows["holding"][starts + lengths - 1]
    if needs.spread:
        # Each part was measured from its own mean, which keeps the digits of a small spread.
        means = np.repeat(found["sum"] / np.maximum(found["numbers"], 1), lengths)
        shifts = np.where(rows["numbers"], rows["sum"] / rows["numbers"] - means, 0)
        found["deviations"] = np.add.reduceat(rows["deviations"] + shifts * shifts * rows["numbers"], starts)
    times = _NO_STATES
    if needs.holds:
        holds = _add_holds(found, starts, rows["first_time"], rows["last_time"], rows["holding"], needs)
        if needs.states:
            runs = np.repeat(np.arange(len(starts)), lengths)
            pairs = (runs, runs[states["row"]]), (rows["holding"], states["code"]), (holds, states["length"])
            every_run, codes, spans = map(np.concatenate, pairs)
            times = _state_times(found, every_run, codes, spans, needs)
    if needs.steps:
        numbers = rows["first_number"], rows["last_number"]
        _add_steps(found, starts, (rows["first"], rows["last"]), numbers, needs)
    return Summaries(found, times, values)


def chunk_summary(columns: Columns) -> bytes:
    """A chunk's stored summary: a `SUMMARY` record, and then its extra (see `with_extras`)."""
    rows, extras = with_extras(summarized(samples_of(columns), np.zeros(1, np.intp)))
    return rows.tobytes() + extras[0]


def chunk_summaries(stored: Sequence[bytes], has_extras: bool) -> Summaries:
    size = SUMMARY.itemsize
    rows = np.frombuffer(b"".join([each[:size] for each in stored]), SUMMARY)
    return from_extras(rows, [each[size:] for each in stored]) if has_extras else Summaries(rows)


def with_extras(summaries: Summaries) -> tuple[Array, list[bytes]]:
    """The rows in their stored form. A row's *extra* has its state times, and the values of its codes."""
    rows, values = summaries.rows.copy(), summaries.values
    times: dict[int, list[tuple[int, int]]] = {}
    for row, code, length in summaries.states.tolist():
        times.setdefault(row, []).append((code, length))
    extras = [b""] * len(rows)
    for row in range(len(rows)) if values else times:
        states, ends = times.get(row, []), [int(rows[name][row]) for name in ("first", "last", "holding")]
        known = {}
        for code in {*ends, *(code for code, _ in states)}.intersection(values):
            if len(text := msgspec.json.encode(values[code])) <= _STORED_VALUE_BYTES_MAX:
                known[code] = text
            else:
                rows["contents"][row] |= LACKS_STATES | LACKS_VALUES * (code in ends)
        extras[row] = msgspec.msgpack.encode((states, known)) if states or known else b""
    return rows, extras


def from_extras(rows: Array, extras: Sequence[bytes]) -> Summaries:
    states, texts = [], {}
    for row, extra in enumerate(extras):
        if extra:
            times, known = msgspec.msgpack.decode(extra)
            states += [(row, code, length) for code, length in times]
            texts.update(known)
    values = {code: msgspec.json.decode(text) for code, text in texts.items()}
    return Summaries(rows, np.array(states, STATE_TIME), values)


def _add_holds(
    found: Array, starts: Array, firsts: Array, lasts: Array, codes: Array, needs: SummaryOptions
) -> Array:
    """Adds what holds from each part of a run until its next, and gives the lengths of those holds."""
    following = np.append(firsts[1:], _BEFORE_ALL)
    following[starts[1:] - 1] = _BEFORE_ALL
    lengths = hold_lengths(lasts, codes, _BEFORE_ALL, following, needs.gap_max_us)
    areas, covered = weighted(codes, lengths)
    for name, parts in zip(_HOLD_TOTALS, (lengths, covered, areas), strict=True):
        found[name] += np.add.reduceat(parts, starts)
    found["gap_max"] = np.maximum(found["gap_max"], np.maximum.reduceat(lengths, starts))
    return lengths


def _state_times(found: Array, runs: Array, codes: Array, lengths: Array, needs: SummaryOptions) -> Array:
    """Marks the runs that have too many states, and leaves theirs out."""
    wanted = lengths > 0 if needs.only_state is None else (lengths > 0) & (codes == needs.only_state)
    runs, codes, lengths = runs[wanted], codes[wanted], lengths[wanted]
    if len(found) == 1 and len(set(codes[: 4 * needs.states].tolist())) > needs.states:
        found["contents"] |= LACKS_STATES  # a measurement, which need not be sorted to see that
        return _NO_STATES
    starts = run_starts(runs, codes)  # a state mostly lasts, which leaves little to sort
    runs, codes, lengths = runs[starts], codes[starts], np.add.reduceat(lengths, starts)
    order = np.lexsort((codes, runs))
    starts = run_starts(runs[order], codes[order])
    times = np.empty(len(starts), STATE_TIME)
    times["row"], times["code"] = runs[order[starts]], codes[order[starts]]
    times["length"] = np.add.reduceat(lengths[order], starts)
    found["contents"][np.bincount(times["row"], minlength=len(found)) > needs.states] |= LACKS_STATES
    return np.asarray(times[found["contents"][times["row"]] & LACKS_STATES == 0])


def _add_steps(
    found: Array,
    starts: Array,
    codes: tuple[Array, Array],
    numbers: tuple[Array, Array],
    needs: SummaryOptions,
) -> None:
    """Adds the step from each part of a run to its next. A pair has the parts' first and last."""
    runs, own_starts, before, after = _steps(found, starts, *codes, codes[0] != NO_VALUE, "", NO_VALUE)
    found["changes"][runs] += np.add.reduceat(before != after, own_starts, dtype=np.int64)
    runs, own_starts, before, after = _steps(
        found, starts, *numbers, ~np.isnan(numbers[0]), "_number", np.nan
    )
    found["rise"][runs] += np.add.reduceat(rises(before, after, needs.rollover), own_starts)
    found["falls"][runs] += np.add.reduceat(after < before, own_starts, dtype=np.int64)


def _steps(
    found: Array, starts: Array, firsts: Array, lasts: Array, is_present: Array, suffix: str, absent: Any
) -> tuple[Array, Array, Array, Array]:
    """Over the parts that are present: the runs that have any, where those begin, and both ends of each step.

    It also sets each run's first and last, in the fields with that suffix.
    """
    if not is_present.all():
        starts = is_present.nonzero()[0].searchsorted(starts)
        firsts, lasts = firsts[is_present], lasts[is_present]
    lengths = run_lengths(starts, len(firsts))
    runs = lengths.nonzero()[0]
    starts = starts[runs]
    found["first" + suffix] = found["last" + suffix] = absent
    found["first" + suffix][runs], found["last" + suffix][runs] = (
        firsts[starts],
        lasts[starts + lengths[runs] - 1],
    )
    before = np.roll(lasts, 1)
    before[starts] = firsts[starts]
    return runs, starts, before, firsts


def _without_overlaps(parts: Summaries) -> Summaries:
    """A sample that comes after its time was rolled up has no known neighbours, so it takes no part in holds.

    A run that begins within an earlier one counts there as its last instance alone, or not at all.
    """
    reach = np.maximum.accumulate(parts.rows["last_time"])
    overlaps = np.append(False, parts.rows["first_time"][1:] < reach[:-1])
    if not overlaps.any():
        return parts
    rows, is_inner = parts.rows.copy(), overlaps & (reach == np.roll(reach, 1))
    for name in (*_HOLD_TOTALS, *_STEP_TOTALS, "gap_max"):
        rows[name][overlaps] = 0
    rows["first_time"][overlaps] = rows["last_time"][overlaps] = reach[overlaps]
    rows["last"][is_inner], rows["last_number"][is_inner] = NO_VALUE, np.nan
    for name in ("", "_number"):
        rows["first" + name][overlaps] = rows["last" + name][overlaps]
    rows["holding"] = rows["holding"][np.maximum.accumulate(np.where(is_inner, 0, np.arange(len(rows))))]
    return Summaries(rows, parts.states[~overlaps[parts.states["row"]]], parts.values)
