"""Runs the sources. They start after the routes, so that their last readings are still routed at a stop."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from headrace.config.loading import Loaded
from headrace.core.gate import Action
from headrace.server.parts import Parts
from headrace.sources.service import checked_sources


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    def prepare(loaded: Loaded) -> Action:
        return partial(parts.sources.configure, checked_sources(loaded.config.sources, loaded.folder))

    parts.on_ready.append(prepare(parts.loaded))
    parts.reloaders.append(prepare)
    try:
        with parts.stalls.watching("source", parts.sources.down):
            yield
    finally:
        await parts.sources.stop()
