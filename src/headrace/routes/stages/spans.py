"""Where windows of time begin and end. Times are milliseconds since the Unix epoch."""

from typing import Final

from headrace.core.calendars import Calendar

_REMEMBERED_MAX: Final = 8192


class Spans:
    """A window starts at each edge of the slide's calendar."""

    def __init__(self, size: Calendar, slide: Calendar) -> None:
        # Only the usual length, for windows in a time zone or of months.
        self.size_ms = size.length_us // 1000
        self.slide_ms = slide.length_us // 1000
        self.overlap = self.size_ms // self.slide_ms
        self._offset_ms = slide.offset_us // 1000
        self._calendar = slide
        self._is_even = slide.is_even and size.is_even
        self._slide_start_ms = self._slide_end_ms = self._first_ms = 0  # of the time last asked about
        self._next_starts: dict[int, int] = {}

    def first_start_ms(self, time_ms: int) -> int:
        """The start of the first window that contains the time. All earlier windows have ended by then."""
        if self._is_even:
            return (
                time_ms
                - self.size_ms
                - (time_ms - self.size_ms - self._offset_ms) % self.slide_ms
                + self.slide_ms
            )
        if not self._slide_start_ms <= time_ms < self._slide_end_ms:
            start_us, end_us = self._calendar.around(time_ms * 1000)
            self._slide_start_ms, self._slide_end_ms = start_us // 1000, end_us // 1000
            for _ in range(self.overlap - 1):
                start_us = self._calendar.around(start_us - 1)[0]
            self._first_ms = start_us // 1000
        return self._first_ms

    def next_start_ms(self, start_ms: int) -> int:
        if self._is_even:
            return start_ms + self.slide_ms
        if start_ms not in self._next_starts:
            if len(self._next_starts) >= _REMEMBERED_MAX:
                self._next_starts.clear()
            self._next_starts[start_ms] = self._calendar.around(start_ms * 1000)[1] // 1000
        return self._next_starts[start_ms]

    def end_ms(self, start_ms: int) -> int:
        if self._is_even:
            return start_ms + self.size_ms
        for _ in range(self.overlap):
            start_ms = self.next_start_ms(start_ms)
        return start_ms

    def starts_around(self, time_ms: int) -> list[int]:
        starts = [self.first_start_ms(time_ms)]
        while self.next_start_ms(starts[-1]) <= time_ms:
            starts.append(self.next_start_ms(starts[-1]))
        return starts
