"""One key's recent samples in the order of time, from which a window's carried figures are worked out.

A window's figures depend on the sample before it, and a late sample changes those of later windows, so
they cannot be added up as samples arrive. Times are microseconds, except where a name says otherwise.
"""

import base64
from array import array
from bisect import bisect_left, bisect_right
from typing import Any, Final

import msgspec
import numpy as np

from headrace.core.functions import Functions
from headrace.core.holds import NO_VALUE, STATES_MAX, hold_lengths, numbers_of, rises, state_code, weighted
from headrace.core.reading import numeric_value

BEFORE_ALL: Final = -(2**61)

_NO_NUMBERS: Final = range(NO_VALUE, 2**63)


class SpanTotals(msgspec.Struct, array_like=True):
    """The totals of a span of time, which `core.holds.carried_figure` describes."""

    area: float | None = 0  # None after an overflow, as JSON spells that
    covered: int = 0
    held: int = 0
    rise: float | None = 0
    changes: int = 0
    states: list[tuple[int, int]] | None = []  # codes and lengths; None if they are too many


class Silence(msgspec.Struct, array_like=True):
    """Windows without a sample that are still to be sent: those from `start_ms` on that end by `until_ms`."""

    start_ms: int
    until_ms: int
    reach_ms: int  # no value was carried into windows that start here or later
    flags: int
    origin: list[Any]


class TimelineState(msgspec.Struct, array_like=True):
    """All of a timeline but its samples."""

    floor: int = BEFORE_ALL  # earlier samples are refused, and only those that later ones depend on are kept
    settled: dict[int, SpanTotals] = {}  # each window's totals from before the floor, by its start in ms
    silences: list[Silence] = []
    due_ms: int = BEFORE_ALL  # windows without a sample that end by then can be sent
    sent_ms: int = BEFORE_ALL  # the latest start of a window that was sent
    unknown_ms: int = BEFORE_ALL  # windows that start by then had samples before the timeline began
    is_cut_short: bool = False  # the newest sample's windows were sent before their end


class Timeline:
    def __init__(self) -> None:
        self.times = array("q")
        self.codes = array("q")
        self.values: dict[int, Any] = {}  # what the codes of text and booleans stand for
        self.marks = TimelineState()
        self.trimmed_count = 0  # how many samples were left after the last trim
        self._unsaved: list[tuple[int, int, Any]] | None = None  # None if it is to be stored whole

    def add(self, time: int, value: Any) -> int:
        """Inserts a sample after others of the same time, and returns its index. None ends a hold."""
        code = NO_VALUE if value is None else state_code(value)
        is_named = code not in self.values and (isinstance(value, bool) or numeric_value(value) is None)
        named = value if is_named else None
        if self._unsaved is not None:
            self._unsaved.append((time, code, named))
        return self._insert(time, code, named)

    def has_sample(self, start: int, end: int) -> bool:
        return bisect_left(self.times, start) < bisect_left(self.times, end)

    def followers(self, place: int) -> list[int]:
        """The times of the next sample, the next that counts, and the next number, from that place on."""
        found: list[int] = []
        for index in range(place, len(self.times)):
            code = self.codes[index]
            if index == place or code != NO_VALUE:
                found = [*found[:2], self.times[index]]
            if code not in _NO_NUMBERS:
                break
        return found

    @np.errstate(all="ignore")
    def totals(self, start: int, end: int, functions: Functions, is_whole: bool = False) -> SpanTotals:
        """The totals from `start` until `end`. Unless `is_whole`, only those that the functions need."""
        before = self.marks.settled.get(start // 1000, SpanTotals())
        start = max(start, self.marks.floor)
        end = max(end, start)
        first, stop = bisect_left(self.times, start), bisect_left(self.times, end)
        times, codes = (
            np.array(each[max(first - 1, 0) : stop], np.int64) for each in (self.times, self.codes)
        )
        following = np.append(times[1:], end)[: len(times)]
        lengths = hold_lengths(times, codes, start, following, functions.gap_max_us)
        areas, covered = weighted(codes, lengths)
        found = SpanTotals(
            _plus(before.area, areas.sum()),
            before.covered + int(covered.sum()),
            before.held + int(lengths.sum()),
            before.rise,
            before.changes,
        )
        if is_whole or functions.has("increase", "changes"):
            steps = np.array(
                [self.codes[i] for i in self._needed(first)] + list(self.codes[first:stop]), np.int64
            )
            earlier = steps[: len(steps) - (stop - first)]
            counted, numbers = steps[steps != NO_VALUE], numbers_of(steps)[~np.isnan(numbers_of(steps))]
            counted = counted[max(int((earlier != NO_VALUE).sum()) - 1, 0) :]
            found.changes += int((counted[1:] != counted[:-1]).sum())
            numbers = numbers[max(int((~np.isnan(numbers_of(earlier))).sum()) - 1, 0) :]
            found.rise = _plus(before.rise, rises(numbers[:-1], numbers[1:], functions.rollover).sum())
        if is_whole or functions.has("timeInState"):
            wanted = lengths > 0
            if functions.state is not None:
                wanted &= codes == state_code(functions.state)
            states = dict(before.states or ())
            for code, length in zip(codes[wanted].tolist(), lengths[wanted].tolist(), strict=True):
                states[code] = states.get(code, 0) + length
            found.states = None if before.states is None or len(states) > STATES_MAX else list(states.items())
        return found

    def trim(self, floor: int, settled: dict[int, SpanTotals]) -> None:
        first = bisect_left(self.times, floor)
        needed = self._needed(first)
        self.times = array("q", [self.times[index] for index in needed]) + self.times[first:]
        self.codes = array("q", [self.codes[index] for index in needed]) + self.codes[first:]
        if self.values:
            used = {*self.codes, *(code for each in settled.values() for code, _ in each.states or ())}
            self.values = {code: value for code, value in self.values.items() if code in used}
        self.marks.floor, self.marks.settled = floor, settled
        self.trimmed_count, self._unsaved = len(self.times), None

    def pack(self, whole: bool) -> list[Any]:
        unsaved, self._unsaved = self._unsaved, []
        if not whole and unsaved is not None:
            return [self.marks, unsaved]
        samples = np.array([self.times, self.codes], "<i8").tobytes()
        return [self.marks, list(self.values.items()), samples]

    def _insert(self, time: int, code: int, value: Any) -> int:
        if value is not None:
            self.values[code] = value
        place = bisect_right(self.times, time)
        self.times.insert(place, time)
        self.codes.insert(place, code)
        return place

    def _needed(self, place: int) -> list[int]:
        """What later samples need from before `place`: the last number, the last counted, and the last."""
        found: list[int] = []
        has_counted = False
        for index in range(place - 1, -1, -1):
            code = self.codes[index]
            if not found or code not in _NO_NUMBERS or (code != NO_VALUE and not has_counted):
                found.append(index)
            has_counted |= code != NO_VALUE
            if code not in _NO_NUMBERS:
                break
        return found[::-1]


def unpack_timeline(data: list[Any], earlier: Timeline | None) -> Timeline:
    timeline = earlier or Timeline()
    timeline.marks = msgspec.convert(data[0], TimelineState, str_keys=True)
    if len(data) == 2:
        for time, code, value in data[1]:
            timeline._insert(time, code, value)
    else:
        timeline.values = dict(data[1])
        rows = np.frombuffer(base64.b64decode(data[2]), "<i8").reshape(2, -1)
        timeline.times, timeline.codes = (array("q", row.tolist()) for row in rows)
    return timeline


def _plus(total: float | None, more: Any) -> float | None:
    return None if total is None or not np.isfinite(total + more) else float(total + more)
