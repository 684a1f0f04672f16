"""All sinks of a server, brought in line with its config at the start and on each reload."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path

from headrace.broker.broker import Broker
from headrace.broker.streams.stream import Stream
from headrace.core.settings import ConfigError
from headrace.core.stalls import BusyLink
from headrace.sinks import buffers
from headrace.sinks.config import FileSink, KafkaSink, StreamConfig
from headrace.sinks.feed import SinkFeed
from headrace.sinks.files.manifest import SinkManifest
from headrace.sinks.files.sink import FilesSink, finish_leftovers
from headrace.sinks.remote.kafka import KafkaTransport
from headrace.sinks.remote.kinesis import KinesisTransport
from headrace.sinks.remote.sink import RemoteSink
from headrace.sinks.sink import Sink

log = logging.getLogger(__name__)


class Sinks:
    def __init__(
        self, broker: Broker, manifest: SinkManifest, data_folder: Path, runs_here: Callable[[str], bool]
    ) -> None:
        """It checks every sink, and runs those of the namespaces for which `runs_here` is true."""
        self._runs_here = runs_here
        self.running: dict[str, Sink] = {}
        self._broker = broker
        self._manifest = manifest
        self._data_folder = data_folder
        self._configs: Sequence[StreamConfig] = ()
        self._changing = asyncio.Lock()

    async def start(self, configs: Sequence[StreamConfig]) -> None:
        """Raises `ConfigError`."""
        for sink in self._manifest.sinks_with_unfinished():  # also those that the config no longer has
            try:
                await finish_leftovers(self._manifest, sink)
            except OSError as error:
                log.warning("cannot finish the last files of sink %s: %s", sink, error)
        await self._add(self._build_all(configs))
        buffers.release_unused(self._broker, self._configs, delete_empty=True)

    def prepare(self, configs: Sequence[StreamConfig]) -> Callable[[], Awaitable[None]]:
        """Check a new config, and return the step that adds and changes sinks. Raises `ConfigError`."""
        sinks = self._build_all(configs)

        async def apply() -> None:
            async with self._changing:
                await self._add(sinks)

        return apply

    async def stop_removed(self) -> None:
        """The last step of a reload, so that a route removed with its stream delivers its last windows."""
        async with self._changing:
            names = {config.name for config in self._configs}
            if self.running.keys() - names:
                routes_have_run = asyncio.Event()
                self._broker.runtime.gate.soon(routes_have_run.set)
                await routes_have_run.wait()
                await self._apply({name: sink for name, sink in self.running.items() if name in names})
            # Empty ones stay, since a route may still hold one.
            buffers.release_unused(self._broker, self._configs, delete_empty=False)

    def busy(self) -> list[BusyLink]:
        return [link for sink in self.running.values() if (link := sink.busy()) is not None]

    def holds(self, sources: Collection[str]) -> list[tuple[Stream, int, int]]:
        """For each sink that holds one of these sources: the stream, the sink's offset, and its bytes."""
        found = []
        for config in self._configs:
            if config.holds_source and config.source in sources:
                stream = self._broker.namespace(config.namespace).sources.get(config.stream_name)
                if isinstance(stream, Stream):
                    offset = stream.cursors.get(buffers.cursor_name(config.name), 0)
                    found.append((stream, offset, config.buffer.max_disk_bytes))
        return found

    async def stop(self) -> None:
        async with self._changing:
            await self._apply({})

    async def _add(self, sinks: dict[str, Sink]) -> None:
        own = {name: sink for name, sink in sinks.items() if self._runs_here(sink.config.namespace)}
        self._configs = [sink.config for sink in own.values()]
        await self._apply(self.running | own)

    async def _apply(self, wanted: dict[str, Sink]) -> None:
        """A sink whose config is unchanged runs on."""
        configs = [sink.config for sink in wanted.values()]
        for config in configs:
            if config.source is None:
                buffers.declare(self._broker.namespace(config.namespace), config)
        outdated = [name for name, sink in self.running.items() if sink.config not in configs]
        await asyncio.gather(*(self.running.pop(name).stop() for name in outdated))
        for name, sink in wanted.items():
            if name not in self.running:
                sink.start(SinkFeed(self._broker.namespace(sink.config.namespace), sink.config))
                self.running[name] = sink
                if sink.feed.stream is None:
                    log.warning("sink %s waits for the stream %s to be declared", name, sink.config.source)

    def _build_all(self, configs: Sequence[StreamConfig]) -> dict[str, Sink]:
        sinks: dict[str, Sink] = {}
        for index, config in enumerate(configs):
            try:
                buffers.check(self._broker, config)
                sinks[config.name] = self._build(config)
            except ValueError as error:
                raise ConfigError(f"streams[{index}]", str(error)) from None
        return sinks

    def _build(self, config: StreamConfig) -> Sink:
        sink = config.sink
        if isinstance(sink, FileSink):
            return FilesSink(config, sink, self._data_folder, self._manifest)
        if isinstance(sink, KafkaSink):
            return RemoteSink(config, sink.payload_format, KafkaTransport(sink, config.batch.compression))
        return RemoteSink(config, sink.payload_format, KinesisTransport(sink))
