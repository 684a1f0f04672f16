"""The timelines of a stage's keys: what they keep, and the figures and silent windows that they give."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any, Final

import msgspec

from headrace.core.functions import CARRYING, Functions
from headrace.core.holds import NO_VALUE, carried_figure, times_by_state
from headrace.routes.persistence.state import KeyedState
from headrace.routes.stage import StageContext
from headrace.routes.stages.spans import Spans
from headrace.routes.stages.timeline import Silence, Timeline, unpack_timeline

SAMPLES_MAX: Final = 16_384  # at this many, a key keeps the newer half
# A longer silence means a wrong clock or a retired device, and sends no windows.
SILENT_WINDOWS_MAX: Final = 10_000

_TRIMMED_FROM: Final = 64


class Timelines:
    def __init__(self, context: StageContext, spans: Spans, functions: Functions, idle_min_ms: int) -> None:
        self._table: KeyedState[Timeline] = context.state(
            Timeline.pack, unpack_timeline, idle_min_ms, evicts=True
        )
        self._clock = context.route.clock
        self._spans = spans
        self._functions = functions
        self._names = [name for name in dict.fromkeys([*functions.names, "coverage"]) if name in CARRYING]
        # The keys with empty windows still to send; found once the table is loaded.
        self._owing: set[str] | None = None

    def take_over(self, earlier: "Timelines | None", last_starts_ms: dict[str, int]) -> None:
        """Without earlier timelines, the windows up to each key's last have no figures."""
        for key, timeline in [] if earlier is None else earlier._table.items():
            self._table.adopt(key, timeline)
        for key, start_ms in last_starts_ms.items() if earlier is None else ():
            timeline = Timeline()
            timeline.marks.unknown_ms = start_ms
            self._table.adopt(key, timeline)

    def is_below_floor(self, key: str, time_us: int) -> bool:
        timeline = self._table.get(key)
        return timeline is not None and time_us < timeline.marks.floor

    def was_sent(self, key: str, start_ms: int) -> bool:
        timeline = self._table.get(key)
        return timeline is not None and start_ms <= timeline.marks.sent_ms

    def followers_ms(self, key: str, time_us: int) -> list[int]:
        """The times of the later samples whose windows a sample at this time changes."""
        timeline = self._table.get(key)
        if timeline is None or not timeline.times or timeline.times[-1] <= time_us:
            return []
        times = timeline.followers(bisect_right(timeline.times, time_us))
        if not self._functions.has("increase", "changes"):
            reach_ms = (time_us + self._functions.gap_max_us) // 1000
            times = [time for time in times[:1] if self._spans.first_start_ms(time // 1000) <= reach_ms]
        return [time // 1000 for time in times]

    def take_cut_short_ms(self, key: str) -> list[int]:
        """The time of the newest sample, once, if its windows were sent while its value still held."""
        timeline = self._table.get(key)
        if timeline is None or not timeline.marks.is_cut_short:
            return []
        timeline.marks.is_cut_short = False
        return [timeline.times[-1] // 1000]

    def add(self, key: str, time_us: int, value: Any, flags: int, origin: Callable[[], list[Any]]) -> None:
        """A value of None ends a hold. `flags` and `origin` are for the silent windows next to the sample."""
        timeline = self._table.get(key) or Timeline()
        place, times, codes = timeline.add(time_us, value), timeline.times, timeline.codes
        held_from = times[place - 1] if place and codes[place - 1] != NO_VALUE else None
        if place + 1 == len(times):
            after_us, until_us = times[max(place - 1, 0)], time_us
        else:  # it changes what holds after it
            after_us, until_us = time_us, times[place + 1]
            held_from = held_from if value is None else time_us
        if held_from is not None and (until_us - after_us) // 1000 > self._spans.size_ms // 4:
            reach_ms = -(-(held_from + self._functions.gap_max_us) // 1000)
            self._add_silence(key, timeline, after_us // 1000, until_us // 1000, reach_ms, flags, origin)
        self._table.put(key, timeline)

    def note_watermark(self, key: str, watermark_ms: int) -> None:
        timeline = self._table.get(key)
        if timeline is not None and watermark_ms > timeline.marks.due_ms:
            timeline.marks.due_ms = watermark_ms
            self._table.put(key, timeline)

    def owing(self) -> list[str]:
        if self._owing is None:
            self._owing = {key for key, timeline in self._table.items() if timeline.marks.silences}
        return sorted(self._owing)

    def next_silent(self, key: str, due_ms: int, before_ms: int) -> tuple[int, Silence] | None:
        """Takes the first window without a sample that starts before `before_ms`, and has ended."""
        timeline = self._table.get(key)
        if timeline is None or not timeline.marks.silences:
            if self._owing:
                self._owing.discard(key)
            return None
        marks, spans = timeline.marks, self._spans
        self.note_watermark(key, due_ms)
        while marks.silences:
            silence = marks.silences[0]
            start_ms, end_ms = silence.start_ms, spans.end_ms(silence.start_ms)
            if end_ms > silence.until_ms or start_ms >= silence.reach_ms:
                del marks.silences[0]
                self._table.put(key, timeline)
                continue
            if end_ms > marks.due_ms or start_ms >= before_ms:
                break
            silence.start_ms = spans.next_start_ms(start_ms)
            self._table.put(key, timeline)
            if not timeline.has_sample(start_ms * 1000, end_ms * 1000):
                return start_ms, silence
        return None

    def figures(self, key: str, start_ms: int, count: int, numbers: int) -> dict[str, Any]:
        """The carried figures of a window that is being sent, which has that many samples and numbers."""
        timeline, functions = self._table.get(key), self._functions
        if timeline is None or start_ms <= timeline.marks.unknown_ms:
            return dict.fromkeys(self._names)
        start_us, end_us = start_ms * 1000, self._spans.end_ms(start_ms) * 1000
        until_us = min(end_us, max([self._clock.now_ms() * 1000, *timeline.times[-1:]]))
        timeline.marks.is_cut_short |= start_us < until_us < end_us and len(timeline.times) > 0
        if start_us <= until_us:
            timeline.marks.sent_ms = max(timeline.marks.sent_ms, start_ms)
        self._table.put(key, timeline)
        totals = timeline.totals(start_us, until_us, functions)
        named = {
            name: math.nan if each is None else each for name, each in msgspec.structs.asdict(totals).items()
        }
        named |= {"count": count, "numbers": numbers, "length": end_us - start_us}
        named["in_state"] = sum(length for _, length in totals.states or ())
        found: dict[str, Any] = {}
        for name in self._names:
            if name == "timeInState" and functions.state is None:
                found[name] = times_by_state(dict(totals.states or ()), timeline.values, functions)
            else:
                figure = float(carried_figure(name, named, functions))
                found[name] = (
                    None if not math.isfinite(figure) else int(figure) if name == "changes" else figure
                )
        return found

    def is_due_for_trim(self, key: str) -> bool:
        timeline = self._table.get(key)
        if timeline is None:
            return False
        return len(timeline.times) >= min(max(2 * timeline.trimmed_count, _TRIMMED_FROM), SAMPLES_MAX)

    def trim(self, key: str, window_starts_ms: list[int]) -> None:
        """Drops the samples that no open, correctable or unsent window needs, and any beyond the limit."""
        timeline = self._table.get(key)
        assert timeline is not None
        marks, spans, times = timeline.marks, self._spans, timeline.times
        needed_ms = [*window_starts_ms, *(silence.start_ms for silence in marks.silences)]
        floor = max(min([times[-1], *(each * 1000 for each in needed_ms)]), marks.floor)
        if len(times) >= SAMPLES_MAX:
            floor = max(floor, times[len(times) - SAMPLES_MAX // 2])
            floor += (
                len(times) - bisect_left(times, floor) >= SAMPLES_MAX * 3 // 4
            )  # a clock that has stopped
        starts_ms = {*needed_ms, *spans.starts_around(floor // 1000)}
        for silence in marks.silences:
            start_ms = silence.start_ms
            while start_ms * 1000 < floor and start_ms < min(silence.until_ms, silence.reach_ms):
                starts_ms.add(start_ms := spans.next_start_ms(start_ms))
        settled = {
            start_ms: timeline.totals(
                start_ms * 1000, min(spans.end_ms(start_ms) * 1000, floor), self._functions, True
            )
            for start_ms in starts_ms
            if start_ms * 1000 < floor
        }
        timeline.trim(floor, settled)
        self._table.put(key, timeline)

    def _add_silence(
        self,
        key: str,
        timeline: Timeline,
        after_ms: int,
        until_ms: int,
        reach_ms: int,
        flags: int,
        origin: Callable[[], list[Any]],
    ) -> None:
        spans, silences = self._spans, timeline.marks.silences
        start_ms = spans.next_start_ms(spans.starts_around(after_ms)[-1])
        if spans.end_ms(start_ms) > until_ms or start_ms >= reach_ms:
            return
        if min(until_ms, reach_ms) - start_ms > SILENT_WINDOWS_MAX * spans.slide_ms:
            return
        for each in silences:
            if each.start_ms < until_ms and start_ms < each.until_ms:
                each.start_ms, each.until_ms = min(each.start_ms, start_ms), max(each.until_ms, until_ms)
                each.reach_ms = max(each.reach_ms, reach_ms)
                break
        else:
            silences.append(Silence(start_ms, until_ms, reach_ms, flags, origin()))
        silences.sort(key=lambda each: each.start_ms)
        if self._owing is not None:
            self._owing.add(key)
