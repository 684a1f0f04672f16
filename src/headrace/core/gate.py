"""The output gate: nobody sees what a crash could undo.

Everything changed between two `await`s lands in one commit, whichever parts changed it. Commits are
numbered, one is under way at a time, and whatever changes meanwhile waits for the next, so batches
grow with load and need no timer.

A loop turn ends in four steps: input (`first`), deferred work (`soon`), the commit, and output (`last`).
"""

import heapq
from collections.abc import Callable
from functools import partial
from typing import Final

from headrace.core.clock import Clock
from headrace.core.slices import Slices

Action = Callable[[], None]

# Deferred work may defer more (a route that feeds a route). Past this it waits for the next turn.
_ROUNDS_PER_TURN: Final = 4
# A turn may read megabytes. Decoded input is ten times larger, and would outgrow the CPU cache.
_UNPROCESSED_BYTES_MAX: Final = 8 << 10


class Gate:
    def __init__(
        self, clock: Clock, commit: Callable[[Action], None], on_failure: Callable[[Exception], None]
    ) -> None:
        """`commit(done)` commits all that was written, and calls `done` once it is on disk."""
        self.clock = clock
        self.latest = 0  # the commit that holds, or will hold, the newest change
        self.synced = 0  # the newest commit that is on disk
        self.failed = False
        self.slices = Slices(self)
        self._started = 0
        self._commit = commit
        self._on_failure = on_failure
        self._turn_scheduled = False
        self._first: list[Action] = []
        self._deferred: list[Action] = []
        self._unprocessed_bytes = 0  # read since deferred work last ran
        self._writers: dict[Action, None] = {}
        self._preparations: list[Callable[[Action], None]] = []
        self._is_preparing = False
        self._confirm: Callable[[Action], None] | None = None
        self._last: list[Action] = []
        self._held: dict[int, list[Action]] = {}
        self._held_commits: list[int] = []

    def changed(self) -> None:
        """Something was written to the store's open transaction."""
        if self.latest == self._started:
            self.latest += 1
            self._schedule_turn()

    def before_commit(self, write: Action) -> None:
        """Something changed in memory: `write` will run once, inside the next commit, to store it."""
        self._writers[write] = None
        self.changed()

    def prepare_commit(self, prepare: Callable[[Action], None]) -> None:
        """Calls `prepare(done)` when the next commit is about to start, and delays that commit until `done`.

        Deferred work waits meanwhile, or it could add preparations for ever. Input and output go on.
        """
        self._preparations.append(prepare)
        self.changed()

    def confirm_commit(self, confirm: Callable[[Action], None]) -> None:
        """Call `confirm(done)` when the next commit is on disk, and release its output only at `done`."""
        self._confirm = confirm
        self.changed()

    def first(self, take_input: Action) -> None:
        """Run `take_input` once this turn's sockets are read."""
        self._first.append(take_input)
        self._schedule_turn()

    def soon(self, work: Action) -> None:
        """Run `work` after this read, or a later one of this turn, so that it handles them as a batch."""
        self._deferred.append(work)
        self._schedule_turn()

    def after_read(self, size: int) -> None:
        """Runs the deferred work every few reads, while their data is still in the CPU cache."""
        if not self._deferred:
            return
        self._unprocessed_bytes += size
        if self._unprocessed_bytes >= _UNPROCESSED_BYTES_MAX and not self.failed:
            try:
                self._run_deferred()
            except Exception as error:
                self.fail(error)

    def last(self, send: Action) -> None:
        """Run `send` at the very end of this turn."""
        self._last.append(send)
        self._schedule_turn()

    def hold(self, release: Action) -> None:
        """Run `release` once everything changed so far is on disk: at once, if it already is."""
        self.hold_until(self.latest, release)

    def hold_until(self, commit: int, release: Action) -> None:
        if self.failed:
            return
        if commit <= self.synced:
            release()
        elif commit in self._held:
            self._held[commit].append(release)
        else:
            self._held[commit] = [release]
            heapq.heappush(self._held_commits, commit)

    def fail(self, error: Exception) -> None:
        """After this, nothing is committed or released, since memory is ahead of the disk for good."""
        if not self.failed:
            self.failed = True
            self._on_failure(error)

    def _schedule_turn(self) -> None:
        if not self._turn_scheduled:
            self._turn_scheduled = True
            self.clock.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        if self.failed:
            return
        try:
            inputs, self._first = self._first, []
            for take_input in inputs:
                take_input()
            self._run_deferred()
            if self.latest > self._started == self.synced and not self._is_preparing:
                self._start_commit()
            while self._last and not self.failed:
                sends, self._last = self._last, []
                for send in sends:
                    send()
        except Exception as error:  # work that stopped half way must never be committed
            self.fail(error)
        self._turn_scheduled = False
        has_work = bool(self._deferred) or self.latest > self._started == self.synced
        if self._first or (has_work and not self._is_preparing):
            self._schedule_turn()

    def _run_deferred(self) -> None:
        self._unprocessed_bytes = 0
        for _ in range(_ROUNDS_PER_TURN):
            if not self._deferred or self._is_preparing:
                return
            batch, self._deferred = self._deferred, []
            for work in batch:
                work()

    def _prepared(self) -> None:
        self._is_preparing = False
        self._start_commit()
        self._schedule_turn()

    def _start_commit(self) -> None:
        while self._writers or self._preparations:
            if self._preparations:  # a writer may have asked for one too
                self._is_preparing = True
                self._preparations.pop()(self._prepared)
                return
            writers, self._writers = self._writers, {}
            for write in writers:
                write()
        if not self.failed:
            self._started = self.latest
            confirm, self._confirm = self._confirm, None
            self._commit(self._on_disk if confirm is None else partial(confirm, self._on_disk))

    def _on_disk(self) -> None:
        if self.failed:
            return
        self.synced = self._started
        try:
            while self._held_commits and self._held_commits[0] <= self.synced:
                for release in self._held.pop(heapq.heappop(self._held_commits)):
                    release()
        except Exception as error:
            self.fail(error)
        if self.latest > self.synced:
            self._schedule_turn()
