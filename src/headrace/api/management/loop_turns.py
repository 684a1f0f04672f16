"""The event loop's long turns, as metrics and as part of a node's status."""

from collections.abc import Iterable, Mapping

from headrace.api.management.figures import Sample
from headrace.api.management.framework import Time, View, time_text
from headrace.core.loop_monitor import LongTurn


class LongestTurn(View):
    """The longest for which an event loop was held in the last minute. `place` is in the code."""

    milliseconds: int
    cause: str
    place: str | None
    time: Time


def longest_turn(turns: Iterable[LongTurn]) -> LongestTurn | None:
    if (turn := max(turns, default=None)) is None:
        return None
    ended = time_text(round(turn.ended_at * 1000))
    return LongestTurn(round(turn.seconds * 1000), turn.cause, turn.place or None, ended)


def turn_samples(turns: Iterable[LongTurn], counts: Iterable[Mapping[str, int]]) -> list[Sample]:
    """Of one process or of several."""
    longest = {turn.cause: round(turn.seconds, 3) for turn in sorted(turns)}
    samples: list[Sample] = [("loop_turn_longest_seconds", (name,), each) for name, each in longest.items()]
    for of_process in counts:
        samples += [("loop_long_turns_total", (name,), count) for name, count in of_process.items()]
    return samples
