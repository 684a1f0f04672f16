"""The server's side of the sources: it starts their driver processes, and publishes what those read."""

import asyncio
import itertools
import logging
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Final

import msgspec
from msgspec import structs

from headrace.broker.broker import Broker
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.publishing import REFUSED
from headrace.core.retry import BackOff
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.core.stalls import BusyLink
from headrace.sources import frames
from headrace.sources.driver import WriteFailed
from headrace.sources.frames import SourceConfig
from headrace.sources.opcua.config import OpcUaLogin, host_and_port

_log = logging.getLogger(__name__)

_RECORD_KIND: Final = "source-state"
_LIBRARIES: Final = {"opcua": "asyncua", "modbus": "pymodbus"}
_RESTART: Final = BackOff(200, 30_000)
_STOP_S_MAX: Final = 3
_FAULTS_LOGGED_MAX: Final = 10
_WRITE_TIMEOUTS_MAX: Final = 4  # it may wait behind a poll, and then for a connection


class RunningSource:
    def __init__(self, config: SourceConfig) -> None:
        self.config = config
        self.status = frames.Status(config.name)
        self.published = 0

    def report(self, status: frames.Status) -> None:
        before, self.status, name = self.status, status, self.config.name
        if status.connected and not before.connected:
            _log.info("source %s is reading %d signals from %s", name, status.signals, self.config.remote)
        elif status.error is not None and status.error != before.error:
            _log.warning("source %s is down, and keeps trying: %s", name, status.error)
        new_faults = [each for each in status.faults.items() if before.faults.get(each[0]) != each[1]]
        for signal, cause in new_faults[:_FAULTS_LOGGED_MAX]:
            _log.warning("source %s cannot read %r: %s", name, signal, cause)


def checked_sources(configs: Sequence[SourceConfig], folder: Path) -> list[SourceConfig]:
    """With absolute paths. Raises `ConfigError`."""
    checked = []
    for index, config in enumerate(configs):
        try:
            require_library(config.kind)
            checked.append(config.relative_to(folder))
        except ConfigError as error:
            raise ConfigError(f"sources[{index}].{error.key}", error.cause) from None
    return checked


def checked_logins(logins: Sequence[OpcUaLogin], folder: Path) -> dict[tuple[str, str, int], OpcUaLogin]:
    """By namespace, host and port, with absolute paths. Raises `ConfigError`."""
    checked = {}
    for index, login in enumerate(logins):
        try:
            key = (login.namespace, *host_and_port(login.url))
            if key in checked:
                raise ConfigError("url", "its namespace has another login for this host and port")
            checked[key] = structs.replace(
                login, security=login.security and login.security.relative_to(folder)
            )
        except ConfigError as error:
            raise ConfigError(f"sourceLogins[{index}].{error.key}", error.cause) from None
    return checked


def require_library(kind: str) -> None:
    if find_spec(_LIBRARIES[kind]) is None:
        raise ConfigError("type", f"{kind} needs an extra; in Headrace's folder: pip install '.[{kind}]'")


def _publish_here(namespace: Namespace, message: Message) -> int:
    return namespace.publish(namespace.topics, message)


class Sources:
    def __init__(self, broker: Broker) -> None:
        self.running: dict[str, RunningSource] = {}
        self.publish: Callable[[Namespace, Message], int] = _publish_here  # a cluster may send it on instead
        self._broker = broker
        self._records = broker.namespace(DEFAULT_NAMESPACE).records
        self._states: dict[str, dict[str, bytes]] = {}
        for key, value in self._records.restored(_RECORD_KIND).items():
            name, _, part = key.partition("/")
            self._states.setdefault(name, {})[part] = value
        self._supervisors: dict[str, asyncio.Task[None]] = {}  # by the type of source, as `_writers` is
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._write_numbers = itertools.count()
        self._writes: dict[int, asyncio.Future[frames.WriteResult]] = {}
        self._is_stopping = False

    def configure(self, configs: Sequence[SourceConfig]) -> None:
        """A source whose settings are the same keeps its connection."""
        kinds = {config.name: config.kind for config in configs}
        for name, source in list(self.running.items()):
            if kinds.get(name) != source.config.kind:
                del self.running[name]
                self._send(source.config.kind, frames.Remove(name))
        for name in self._states.keys() - kinds.keys():
            for part in self._states.pop(name):
                self._records.delete(_RECORD_KIND, f"{name}/{part}")
        for config in configs:
            if config.name not in self.running or self.running[config.name].config != config:
                self.running[config.name] = RunningSource(config)
                self._start(config)
            if config.kind not in self._supervisors:
                self._supervisors[config.kind] = asyncio.create_task(self._supervise(config.kind))

    async def write(self, source: RunningSource, signal_id: str, value: object) -> None:
        """It is tried once. Raises `ValueError` for a value that does not fit, and else `WriteFailed`."""
        if not source.status.connected:
            raise WriteFailed(f"the source is down ({source.status.error or 'not yet connected'})")
        number, config = next(self._write_numbers), source.config
        answer = self._writes[number] = asyncio.get_running_loop().create_future()
        self._send(
            config.kind, frames.WriteRequest(number, config.name, signal_id, msgspec.json.encode(value))
        )
        try:
            written = await asyncio.wait_for(answer, _WRITE_TIMEOUTS_MAX * config.timeout_s)
        except TimeoutError:
            raise WriteFailed("no answer came; it may or may not have been written") from None
        finally:
            del self._writes[number]
        if written.error is not None:
            raise ValueError(written.error) if written.is_users_fault else WriteFailed(written.error)

    def down(self) -> Iterator[BusyLink]:
        for name, source in self.running.items():
            if not source.status.connected:
                yield BusyLink(name, None, source.status.error)

    async def stop(self) -> None:
        """What the drivers have read so far is still published."""
        self._is_stopping = True
        for kind, supervisor in self._supervisors.items():
            if kind in self._writers:
                self._writers.pop(kind).write_eof()
            else:
                supervisor.cancel()
        if self._supervisors:
            _, late = await asyncio.wait(self._supervisors.values(), timeout=_STOP_S_MAX)
            for supervisor in late:
                supervisor.cancel()
            await asyncio.wait(self._supervisors.values())

    def _start(self, config: SourceConfig) -> None:
        self._send(config.kind, frames.Start(config, self._states.get(config.name, {})))

    def _send(self, kind: str, frame: object) -> None:
        if kind in self._writers:
            frames.send(self._writers[kind], frame)

    async def _supervise(self, kind: str) -> None:
        failures = 0
        while not self._is_stopping:
            try:
                cause = f"its process ended with code {await self._run_process(kind)}"
            except OSError as error:
                cause = f"its process cannot be started: {error}"
            if not self._is_stopping:
                sources = [source for source in self.running.values() if source.config.kind == kind]
                failures = 1 if any(source.status.connected for source in sources) else failures + 1
                for source in sources:
                    source.report(frames.Status(source.config.name, error=cause))
                await asyncio.sleep(_RESTART.wait_ms(failures) / 1000)

    async def _run_process(self, kind: str) -> int:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        with theirs, closing(writer):
            # It gets its own session, so that Ctrl-C reaches it only through us. -P keeps the working folder
            # off its import path.
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-Pm",
                "headrace.sources.driver_process",
                stdin=theirs.fileno(),
                start_new_session=True,
            )
            theirs.close()
            try:
                self._writers[kind] = writer
                for source in self.running.values():
                    if source.config.kind == kind:
                        self._start(source.config)
                while (report := await frames.receive(reader, frames.REPORTS)) is not None:
                    await self._take(report)
                return await process.wait()
            finally:
                self._writers.pop(kind, None)
                with suppress(ProcessLookupError):
                    process.kill()

    async def _take(self, report: frames.ReadingBatch | frames.Status | frames.WriteResult) -> None:
        if isinstance(report, frames.WriteResult):
            if report.number in self._writes and not self._writes[report.number].done():
                self._writes[report.number].set_result(report)
        elif isinstance(report, frames.Status):
            if report.source in self.running:
                self.running[report.source].report(report)
        else:
            self._publish(report)
            room, flow = asyncio.Event(), self._broker.runtime.flow
            await (
                room.wait() if flow.has_backpressure and flow.pause_if_needed(room.set) else asyncio.sleep(0)
            )

    def _publish(self, batch: frames.ReadingBatch) -> None:
        runtime, namespace = self._broker.runtime, self._broker.namespace(batch.namespace)
        now_ms, origin = runtime.clock.now_ms(), f"source:{batch.source}"
        for topic, payload in batch.messages:
            try:
                is_too_large = len(payload) > runtime.config.message_bytes_max
                message = Message(topic, payload, now_ms, 1, origin)
                if is_too_large or self.publish(namespace, message) == REFUSED:
                    runtime.count_drop("source_refused")
            except BrokerError:
                runtime.count_drop("source_refused")
        if batch.source in self.running:
            self.running[batch.source].published += len(batch.messages)
            self._states.setdefault(batch.source, {}).update(batch.state)
            for part, value in batch.state.items():
                self._records.put(_RECORD_KIND, f"{batch.source}/{part}", value)
