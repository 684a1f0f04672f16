"""Compares a recording with what the server was sent before, and decides which run sends each reading.

A reading is assigned to the first earlier run that covered its signal and time, and is not yet full. If the
readings assigned to a run match its digest, the server already has them. For the rest, the twin's history is
consulted.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from headrace.cli.recordings.recording import RecordedSample, Recording
from headrace.cli.replays.runs import Mode, ReadingDigest, ReadingSpan, ReplayRun, digest_of, value_key
from headrace.sources.signal_updates import timestamp

_RUNS_BEFORE_MERGING = 16
_BUCKET_BITS = 36  # some 19 hours

Instances = dict[int, list[bytes]]  # the `value_key`s that a series has at each time


class ReplayConflict(Exception):
    """The server has other readings for the same times. Only the user knows which should count."""


class ReplayHistory(Protocol):
    def instances(self, signal: str, first_us: int, last_us: int) -> Instances: ...


class Sending(NamedTuple):
    time_us: int
    sample: RecordedSample
    run: ReplayRun
    # One that is not still uses up its sequence number, so that a rerun numbers the others alike.
    is_needed: bool
    replaces: bool


class _Claims:
    """Assigns readings, in the order of the file, to the earlier runs."""

    def __init__(self, runs: list[ReplayRun]) -> None:
        self._runs = sorted(runs, key=lambda run: (0, -run.number) if run.is_whole else (1, run.number))
        self._nearby: dict[tuple[str, int], list[tuple[ReplayRun, ReadingSpan]]] = {}
        self._taken: Counter[tuple[str, str]] = Counter()

    def run_of(self, signal: str, time_us: int) -> ReplayRun | None:
        if not self._runs:
            return None
        bucket = time_us >> _BUCKET_BITS
        nearby = self._nearby.get((signal, bucket))
        if nearby is None:
            nearby = self._nearby[signal, bucket] = [
                (run, span)
                for run in self._runs
                if (span := run.readings.spans.get(signal))
                and span.first_us >> _BUCKET_BITS <= bucket <= span.last_us >> _BUCKET_BITS
            ]
        for run, span in nearby:
            if span.first_us <= time_us <= span.last_us and self._taken[run.id, signal] < span.count:
                self._taken[run.id, signal] += 1
                return run
        return None


class ReplayPlan:
    """Raises `ReplayConflict`."""

    def __init__(
        self,
        recording: Recording,
        earlier: list[ReplayRun],
        mode: Mode,
        content_id: str,
        history: ReplayHistory | None,
    ) -> None:
        """`content_id` is the same for the same file, so the server can drop a repeat by its number."""
        self._recording = recording
        self._earlier = earlier if mode == "add" else []
        self._whole, new = ReadingDigest(), ReadingDigest()
        self._claimed: defaultdict[str, ReadingDigest] = defaultdict(ReadingDigest)  # by run
        self._rising: set[str] = set()
        self._falling: set[str] = set()
        self._survey(new)
        self.reading_count = sum(span.count for span in self._whole.spans.values())
        self._number = max((run.number for run in earlier), default=0) + 1
        self._all_earlier = earlier
        self._doubted = {
            (run.id, signal)
            for run in self._earlier
            for signal, span in self._claimed[run.id].spans.items()
            if span != run.readings.spans[signal] or not (run.is_done or self._is_matched(run))
        }
        self._known: dict[str, Instances] = {}
        if mode == "add":
            is_unused = all(run.id != content_id for run in earlier)
            run_id = content_id if is_unused and new == self._whole else f"{content_id}-{self._number}"
            self._run = ReplayRun(run_id, self._number, mode, new, is_whole=False)
            self._consult_history(history)
        else:
            interrupted = (run for run in earlier if not run.is_done and run.mode == mode)
            self._run = next((run for run in interrupted if run.readings == self._whole), None) or ReplayRun(
                _random_id(), self._number, mode, self._whole, is_whole=True
            )
        self.runs = [run for run in self._earlier if not run.is_done and self._is_matched(run)]
        """Those that have readings to send: the interrupted ones, and this one."""
        if self._run.readings.spans:
            self.runs.append(self._run)

    def sendings(self) -> Iterator[list[Sending]]:
        """For each row of the file, the readings of `runs`."""
        sending = {run.id for run in self.runs}
        found: Counter[tuple[str, int, bytes]] = Counter()
        latest: dict[str, int] = {}
        seen: set[tuple[str, int]] = set()

        def is_first(signal: str, time_us: int) -> bool:
            """A second reading with the same time must not replace the first."""
            if signal in self._rising and signal in self._falling:
                is_new = (signal, time_us) not in seen
                seen.add((signal, time_us))
                return is_new
            is_new, latest[signal] = latest.get(signal) != time_us, time_us
            return is_new

        for time_us, pairs in self._rows():
            row = []
            for sample, earlier in pairs:
                run = earlier or self._run
                is_needed = not self._is_known(time_us, sample, found)
                if run.id in sending:
                    replaces = run.mode == "replace" and is_first(sample.signal, time_us)
                    row.append(Sending(time_us, sample, run, is_needed or run.mode != "add", replaces))
            yield row

    def tidying(self) -> tuple[list[ReplayRun], list[ReplayRun]]:
        """After sending: the run records to store, and those to delete so that they do not pile up."""
        if self._run.is_whole:
            others = (run for run in self._all_earlier if run.id != self._run.id)
            return [], [run for run in others if _lies_within(run.readings, self._whole)]
        matched = [run for run in self._earlier if self._is_matched(run)]
        if len(matched) < _RUNS_BEFORE_MERGING:
            return [], []
        merged = ReplayRun(_random_id(), self._number + 1, "add", self._whole, is_whole=True, is_done=True)
        return [merged], [*matched, self._run]

    def _rows(self) -> Iterator[tuple[int, list[tuple[RecordedSample, ReplayRun | None]]]]:
        claims = _Claims(self._earlier)
        for time_us, samples in self._recording.rows():
            yield time_us, [(sample, claims.run_of(sample.signal, time_us)) for sample in samples]

    def _survey(self, new: ReadingDigest) -> None:
        latest: dict[str, int] = {}
        for time_us, pairs in self._rows():
            for sample, run in pairs:
                signal, digest = sample.signal, digest_of(time_us, sample)
                self._whole.add(signal, time_us, digest)
                (new if run is None else self._claimed[run.id]).add(signal, time_us, digest)
                if (before := latest.get(signal, time_us)) != time_us:
                    (self._rising if time_us > before else self._falling).add(signal)
                latest[signal] = time_us

    def _is_matched(self, run: ReplayRun) -> bool:
        """An interrupted run resumes by sequence number, so its readings must also be in the same order."""
        claimed = self._claimed[run.id]
        return claimed.spans == run.readings.spans if run.is_done else claimed == run.readings

    def _consult_history(self, history: ReplayHistory | None) -> None:
        """History is asked about the signals that no finished run accounts for."""
        finished = {signal for run in self._earlier if run.is_done for signal in self._claimed[run.id].spans}
        asked = (self._whole.spans.keys() - finished) | {signal for _, signal in self._doubted}
        if history is not None:
            for signal in asked:
                span = self._whole.spans[signal]
                if instances := history.instances(signal, span.first_us, span.last_us):
                    self._known[signal] = instances
        if self._known or self._doubted:
            self._refuse_conflicts()

    def _refuse_conflicts(self) -> None:
        found: Counter[tuple[str, int, bytes]] = Counter()
        for time_us, pairs in self._rows():
            for sample, run in pairs:
                signal = sample.signal
                is_doubted = run is not None and (run.id, signal) in self._doubted
                if self._is_known(time_us, sample, found) or (run is not None and not is_doubted):
                    continue
                others = self._known.get(signal, {}).get(time_us, [])
                if unmatched := [
                    key for key in set(others) if found[signal, time_us, key] < others.count(key)
                ]:
                    was, now = min(unmatched).decode()[:40], value_key(sample.value).decode()[:40]
                    raise ReplayConflict(
                        f"{signal!r} has {was} at {timestamp(time_us)}, where the file has {now}"
                    )
                if run is not None and is_doubted:
                    span = run.readings.spans[signal]
                    times = f"from {timestamp(span.first_us)} to {timestamp(span.last_us)}"
                    raise ReplayConflict(f"an earlier replay sent other readings of {signal!r} {times}")

    def _is_known(self, time_us: int, sample: RecordedSample, found: Counter[tuple[str, int, bytes]]) -> bool:
        """Whether history has the reading. Each instance matches only one; `found` counts those that have."""
        instances = self._known.get(sample.signal)
        if instances is None or time_us not in instances:
            return False
        key = (sample.signal, time_us, value_key(sample.value))
        if found[key] == instances[time_us].count(key[2]):
            return False
        found[key] += 1
        return True


def _lies_within(inner: ReadingDigest, outer: ReadingDigest) -> bool:
    return all(
        (around := outer.spans.get(signal))
        and around.first_us <= span.first_us <= span.last_us <= around.last_us
        for signal, span in inner.spans.items()
    )


def _random_id() -> str:
    return "replay-" + os.urandom(16).hex()
