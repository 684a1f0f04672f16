"""Plays a recording to a server, and shows how far it is. A failure exits with its cause."""

import asyncio
import hashlib
import itertools
import os
import sys
from pathlib import Path
from typing import NoReturn

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from headrace.cli.exits import EXIT_FAILED, EXIT_INTERRUPTED
from headrace.cli.producer import Producer
from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.recording import Recording
from headrace.cli.signal_updates import SignalUpdates, timestamp
from headrace.wires.mqtt.client import MqttError
from headrace.wires.mqtt.remote import Remote

_PREVIEW_ROWS = 5
_LISTED_MAX = 20


class Playback:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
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
            self._console.print(note, style="yellow")

    def preview(self) -> None:
        for row in itertools.islice(self._recording.rows(), _PREVIEW_ROWS):
            print(timestamp(row.time_us), *(f"{signal}={value!r}" for signal, value in row.readings))

    def publish(
        self, address: str, device: str, instance: str, *, speed: float | None, patience_s: float, again: bool
    ) -> None:
        run = os.urandom(8) if again else None
        identity = ascii((self._recording.fingerprint, device, instance, run))
        producer_id = "replay-" + hashlib.sha256(identity.encode()).hexdigest()[:32]
        try:
            producer = Producer(Remote.from_url(address), producer_id, patience_s, self._report_outage)
            updates = SignalUpdates(device, "replay", instance, producer_id)
        except ValueError as error:
            self._fail(str(error))
        try:
            asyncio.run(self._play(producer, updates, speed))
        except RecordingError as error:
            self._fail(f"{self._path}: {error}")
        except MqttError as error:
            if not producer.sent:
                self._fail(f"{error}; start `headrace serve`, or name the server with --mqtt")
            self._fail(f"{error}. {_how_far(producer, again)}")
        except KeyboardInterrupt:
            self._console.print(f"Interrupted. {_how_far(producer, again)}")
            sys.exit(EXIT_INTERRUPTED)
        print(f"{producer.confirmed:,} readings confirmed on {updates.topic_prefix}#")
        if not again:
            self._console.print("Any that an earlier replay of this file sent count only once (see --again).")

    async def _play(self, producer: Producer, updates: SignalUpdates, speed: float | None) -> None:
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("rows"), TimeRemainingColumn()
        loop = asyncio.get_running_loop()
        first_us = next(self._recording.rows()).time_us
        async with producer:
            started = loop.time()
            with Progress(*columns, console=self._console, disable=not self._console.is_terminal) as bar:
                for row in bar.track(self._recording.rows(), self._recording.row_count):
                    due = started if speed is None else started + (row.time_us - first_us) / 1e6 / speed
                    if due > loop.time():
                        await producer.flush()
                        await asyncio.sleep(due - loop.time())
                    time = timestamp(row.time_us)
                    for signal, value in row.readings:
                        await producer.send(*updates.next(signal, value, time, row.quality))
                await producer.flush()

    def _report_outage(self, error: MqttError) -> None:
        self._console.print(f"Reconnecting: {error}", style="yellow")

    def _fail(self, cause: str) -> NoReturn:
        self._console.print(f"headrace replay: {cause}", style="red")
        sys.exit(EXIT_FAILED)


def _how_far(producer: Producer, again: bool) -> str:
    advice = "" if again else " Run the same command to go on; none will count twice."
    return f"{producer.confirmed:,} readings were confirmed.{advice}"
