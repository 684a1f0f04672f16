"""What `aggregate` takes from a message: values, each with its time and quality, for one or more signals."""

from typing import Any

from mypy_extensions import mypyc_attr

from headrace.core.reading import GOOD
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.paths import MISSING, Path, walk_all
from headrace.routes.items.samples import (
    first_sample,
    has_quality_member,
    message_quality,
    message_time_us,
    sample_quality,
    sample_time_us,
    signals_in,
)
from headrace.routes.items.values import as_time_us


@mypyc_attr(acyclic=True)
class WindowSample:
    def __init__(self, value: Any, quality: str | None, sample: dict[str, Any] | None) -> None:
        self.value = value  # an array is aggregated element by element
        self.quality = quality or GOOD
        self.sample = sample  # of a signal update, if it came from one
        self.time_us = 0
        self.is_timed_by_arrival = False


class WindowInput:
    def __init__(
        self, value: Path | None, timestamp: Path | None, key_paths: list[Path], is_edgecommons: bool
    ) -> None:
        self._value = value
        self._timestamp = timestamp
        self._is_edgecommons = is_edgecommons
        named = key_paths if timestamp is None else [*key_paths, timestamp]
        self._taken = {str(path.steps[0]) for path in named if path.in_body and len(path.steps) == 1}
        steps = value.steps if value is not None and value.in_body else []
        self._reads_samples = len(steps) > 2 and steps[0] == "samples"
        # The objects that hold the values may say how good each is, as in `rows[].quality`.
        depth = 2 if self._reads_samples else -1
        self._to_holders, self._from_holder = steps[:depth], steps[depth:]

    def members(self, item: Item, by_event_time: bool) -> dict[str, WindowSample] | None:
        """The signals of a flat object. None for any other message. Raises `Unprocessable`."""
        if item.samples() is not None or self._value is not None or self._is_edgecommons:
            return None
        signals = signals_in(item, self._taken)
        if signals is None:
            return None
        quality = message_quality(item)
        members = {name: WindowSample(value, quality, None) for name, value in signals.items()}
        for point in members.values():
            self._set_times(item, [point], by_event_time)
        return members

    def points(self, item: Item, by_event_time: bool) -> list[WindowSample]:
        """The samples of a message that is one signal. Raises `Unprocessable`."""
        samples = item.samples()
        points: list[WindowSample] = []
        if self._value is not None:
            points = self._by_path(item, self._value)
        elif samples is None:
            points.append(WindowSample(item.body, message_quality(item), None))
        else:
            for sample in samples:
                if isinstance(sample, dict) and ("value" in sample or not self._is_edgecommons):
                    points.append(WindowSample(sample.get("value"), sample_quality(item, sample), sample))
        self._set_times(item, points, by_event_time)
        return points

    def _by_path(self, item: Item, path: Path) -> list[WindowSample]:
        overall = message_quality(item)
        if not self._from_holder:
            return [WindowSample(value, overall, None) for value in path.all(item)]
        points: list[WindowSample] = []
        for holder in walk_all(item.body, self._to_holders):
            sample = holder if self._reads_samples and isinstance(holder, dict) else None
            if sample is not None:
                quality = sample_quality(item, sample)
            else:
                quality = holder["quality"] if has_quality_member(holder) else overall
            points.extend(
                [WindowSample(value, quality, sample) for value in walk_all(holder, self._from_holder)]
            )
        return points

    def _set_times(self, item: Item, points: list[WindowSample], by_event_time: bool) -> None:
        if self._timestamp is not None:
            self._set_times_by_path(item, points, self._timestamp)
            return
        for point in points:
            sample = first_sample(item) if point.sample is None else point.sample
            time_us = sample_time_us(item, sample) if by_event_time and sample is not None else None
            if time_us is None and by_event_time:
                time_us = message_time_us(item, "startMs")
            point.is_timed_by_arrival = time_us is None
            point.time_us = item.received_ms * 1000 if time_us is None else time_us

    def _set_times_by_path(self, item: Item, points: list[WindowSample], timestamp: Path) -> None:
        """One time for all the values, or one for each."""
        if timestamp.first(item) is MISSING:
            raise Unprocessable(f"the message has no {timestamp.text}, its event time")
        times_us = [as_time_us(time) for time in timestamp.all(item)]
        if len(times_us) not in (1, len(points)):
            raise Unprocessable(f"the message has {len(points)} values but {len(times_us)} times")
        for index, point in enumerate(points):
            point.time_us = times_us[index % len(times_us)]
