"""Runs the sinks. They start before the routes, so that they stop after the last window has closed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from headrace.server.parts import Parts
from headrace.sinks.service import Sinks


@asynccontextmanager
async def running(parts: Parts, folder: Path | None = None) -> AsyncIterator[None]:
    manifest = parts.store.sink_manifest()
    parts.sinks = sinks = Sinks(parts.broker, manifest, folder or parts.data_folder, parts.runs_here)
    await sinks.start(parts.config.streams)
    parts.reloaders.append(lambda loaded: sinks.prepare(loaded.config.streams))
    parts.on_ready.append(lambda: parts.reloaders.append(lambda _: sinks.stop_removed))  # after the routes'
    try:
        with parts.stalls.watching("sink", sinks.busy):
            yield
    finally:
        await sinks.stop()
