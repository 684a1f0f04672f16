"""Plays a recording to a server, and shows how far it is. A failure exits with its cause."""

import asyncio
import hashlib
import itertools
import os
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from headrace.cli.exits import EXIT_FAILED, EXIT_INTERRUPTED
from headrace.cli.numbered_updates import NumberedUpdates
from headrace.cli.producer import Producer
from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.recording import RecordedSample, Recording
from headrace.cli.replays.plan import ReplayConflict, ReplayPlan
from headrace.cli.replays.runs import Mode, ReplayRun, RunLog
from headrace.cli.replays.twin_history import HistoryUnavailable, TwinHistory
from headrace.core.reading import GOOD
from headrace.sources.signal_updates import timestamp, topic_prefix
from headrace.wires.mqtt.client import MqttError, Refused, connect
from headrace.wires.mqtt.own_tools import CLIENT_ID_PREFIX, HTTP_URL, NAMESPACE
from headrace.wires.mqtt.remote import Remote

_PREVIEW_ROWS = 5
_LISTED_MAX = 20
_GOING_ON = "Run the same command to go on; no reading will count twice."
_COMPONENT = "replay"
_PLAIN_INSTANCE = "main"  # routes give any other a dataset of its own


class PlaybackTarget(NamedTuple):
    mqtt: str
    url: str | None
    device: str
    instance: str
    patience_s: float


class Playback:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self._sent = 0
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        try:
            with self._console.status("Checking the file"):
                self._recording = recording = Recording(path, options)
        except RecordingError as error:
            self._fail(f"{path}: {error}")
        signals = ", ".join(map(repr, recording.signals[:_LISTED_MAX]))
        if len(recording.signals) > _LISTED_MAX:
            signals += f" and {len(recording.signals) - _LISTED_MAX:,} more"
        self._console.print(f"{path}: {recording.row_count:,} rows, timed by {recording.time_column!r}")
        self._console.print(f"Signals: {signals}")
        for note in recording.notes[:_LISTED_MAX]:
            self._warn(note)

    def preview(self) -> None:
        for row in itertools.islice(self._recording.rows(), _PREVIEW_ROWS):
            print(timestamp(row.time_us), *map(_shown, row.samples))

    def publish(self, to: PlaybackTarget, mode: Mode, speed: float | None) -> None:
        try:
            remote = Remote.from_url(to.mqtt)
            topics = topic_prefix(to.device, _COMPONENT, to.instance) + "#"
        except ValueError as error:
            self._fail(str(error))
        producer = Producer(remote, to.patience_s, self._report_outage)
        try:
            total = asyncio.run(self._replay(remote, producer, to, mode, speed))
        except RecordingError as error:
            self._fail(f"{self._path}: {error}")
        except ReplayConflict as error:
            self._fail(
                f"{self._path}: {error}. Nothing was sent. Pass --replace to put the file's readings in the "
                "place of those with the same times, or --again to add them beside those."
            )
        except MqttError as error:
            if not producer.sent and not isinstance(error, Refused):
                self._fail(f"{error}; start `headrace serve`, or name the server with --mqtt")
            self._fail(f"{error}. {_GOING_ON}")
        except KeyboardInterrupt:
            self._console.print(f"Interrupted. {_GOING_ON}")
            sys.exit(EXIT_INTERRUPTED)
        print(f"{self._sent:,} readings confirmed on {topics}")
        if total > self._sent:
            self._console.print(f"The server had the other {total - self._sent:,} already (see --again).")

    async def _replay(
        self, remote: Remote, producer: Producer, to: PlaybackTarget, mode: Mode, speed: float | None
    ) -> int:
        """Returns the number of readings in the file."""
        plan, log = await self._plan(remote, to, mode)
        async with producer:

            async def record(stored: list[ReplayRun], forgotten: list[ReplayRun]) -> None:
                if log is not None:
                    for message in (*map(log.storing, stored), *map(log.forgetting, forgotten)):
                        await producer.send(message)
                        await producer.flush()

            await record(plan.runs, [])
            if plan.runs:
                await self._play(plan, producer, to, speed)
            merged, forgotten = plan.tidying()
            await record(
                [*(msgspec.structs.replace(run, is_done=True) for run in plan.runs), *merged], forgotten
            )
        return plan.reading_count

    async def _plan(self, remote: Remote, to: PlaybackTarget, mode: Mode) -> tuple[ReplayPlan, RunLog | None]:
        identity = ascii((self._recording.fingerprint, to.device, to.instance, None))
        content_id = "replay-" + hashlib.sha256(identity.encode()).hexdigest()[:32]
        # With no keep-alive, since comparing a long file blocks the loop.
        client_id = CLIENT_ID_PREFIX + os.urandom(8).hex()
        login = msgspec.structs.replace(remote, client_id=client_id, keep_alive_seconds=0)
        async with await connect(login) as client:
            told = dict(client.server.get("user", ()))
            if NAMESPACE not in told:
                self._warn("The broker keeps no record of replays, so all of the file is sent.")
                return ReplayPlan(self._recording, [], mode, content_id, None), None
            log = RunLog(to.device, to.instance)
            earlier = await log.read(remote)
            url = to.url or told.get(HTTP_URL, "").replace("*", remote.address.rpartition(":")[0])
            with self._console.status("Comparing it with what the server has"):
                try:
                    if mode == "add" and to.instance == _PLAIN_INSTANCE:
                        history = TwinHistory(url, login, told[NAMESPACE], to.device)
                        return ReplayPlan(self._recording, earlier, mode, content_id, history), log
                except HistoryUnavailable as error:
                    self._warn(
                        f"Only earlier replays are compared, not the twin's history: {error} (see --url)."
                    )
                return ReplayPlan(self._recording, earlier, mode, content_id, None), log

    async def _play(
        self, plan: ReplayPlan, producer: Producer, to: PlaybackTarget, speed: float | None
    ) -> None:
        # Readings with no value are numbered apart, so that those with one have the numbers of their cells.
        updates = {
            (run.id, has_value): NumberedUpdates(
                to.device, _COMPONENT, to.instance, run.id + ("" if has_value else "-quality"), run.revision
            )
            for run in plan.runs
            for has_value in (True, False)
        }
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("rows"), TimeRemainingColumn()
        loop = asyncio.get_running_loop()
        started, first_us = 0.0, None
        with Progress(*columns, console=self._console, disable=not self._console.is_terminal) as bar:
            for row in bar.track(plan.sendings(), self._recording.row_count):
                time = timestamp(row[0].time_us) if row else ""
                for time_us, (signal, value, quality), run, is_needed, replaces in row:
                    numbered = updates[run.id, value is not None]
                    if not is_needed:
                        numbered.skip()
                        continue
                    if first_us is None:
                        started, first_us = loop.time(), time_us
                    if (
                        speed is not None
                        and (due := started + (time_us - first_us) / 1e6 / speed) > loop.time()
                    ):
                        await producer.flush()
                        await asyncio.sleep(due - loop.time())
                    await producer.send(numbered.next(signal, value, time, quality, replaces))
                    self._sent += 1
            await producer.flush()

    def _warn(self, text: str) -> None:
        self._console.print(text, style="yellow")

    def _report_outage(self, error: MqttError) -> None:
        self._warn(f"Reconnecting: {error}")

    def _fail(self, cause: str) -> NoReturn:
        self._console.print(f"headrace replay: {cause}", style="red")
        sys.exit(EXIT_FAILED)


def _shown(sample: RecordedSample) -> str:
    return f"{sample.signal}={sample.value!r}" + ("" if sample.quality == GOOD else f"({sample.quality})")
